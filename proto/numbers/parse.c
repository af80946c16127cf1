// A float is found by bracketing: quick arithmetic gives a bound on each side of the true value,
// and if both round to the same bits, those are right. The few others go to the C library.
#include "proto/numbers/parse.h"

#include <fenv.h>
#include <stdlib.h>

#include "proto/numbers/floats.h"
#include "proto/numbers/powers.h"
#include "proto/numbers/scan.h"

static double strtod_toward(const char *text, int direction) {
    fesetround(direction);
    const double value = strtod(text, NULL);
    fesetround(FE_TONEAREST);
    return value;
}

// Of the doubles on either side of the value, the odd one is never halfway between two narrower
// floats, so it rounds as the value itself does.
__attribute__((cold)) static uint64_t round_slowly(const char *text, td_dtype dtype) {
    if (dtype == TD_FLOAT64)
        return td_double_to_bits(strtod(text, NULL));
    const double below = strtod_toward(text, FE_DOWNWARD);
    const bool is_odd = td_double_to_bits(below) & 1;
    return td_float_round(is_odd ? below : strtod_toward(text, FE_UPWARD), dtype);
}

// In double arithmetic, whose few roundings stay well within one part in 2^49.
TD_TEMPLATE bool round_narrow(const struct td_decimal *decimal, td_dtype dtype, uint64_t *bits) {
    if (TD_RARELY(decimal->whole >> 53 || llabs(decimal->exponent) > TD_MAX_ROUGH_TEN))
        return false;
    const double whole = (double)(int64_t)decimal->whole;
    const int64_t fraction = (int64_t)decimal->fraction;
    double low = whole + (double)fraction * 1e-16;
    double high = whole + (double)(fraction + (decimal->tail != 0)) * 1e-16;
    if (decimal->exponent) {
        low *= td_rough_power_of_ten(decimal->exponent);
        high *= td_rough_power_of_ten(decimal->exponent);
    }
    *bits = td_float_round(low * (1 - 0x1p-49), dtype);
    if (!TD_RARELY(*bits != td_float_round(high * (1 + 0x1p-49), dtype)))
        return true;
    // Integers are often exactly halfway, as 257 is in bfloat16, but they need no bracket.
    *bits = td_float_round(whole, dtype);
    return !decimal->fraction && !decimal->tail && !decimal->exponent;
}

// Eisel and Lemire's way: the top 64 bits of the digits times those of the power of ten.
TD_TEMPLATE bool round_wide(const struct td_decimal *decimal, uint64_t *bits) {
    if (!(decimal->fraction | decimal->tail | (uint64_t)decimal->exponent)) {
        *bits = td_double_to_bits((double)decimal->whole);
        return true;
    }
    const int64_t exponent = decimal->exponent - TD_MAX_FRACTION_DIGITS;
    const td_uint128 digits =
        ((td_uint128)decimal->whole * (TD_1E8 * TD_1E8) + decimal->fraction) * TD_1E8 +
        td_digits_join(decimal->tail);
    if (TD_RARELY(decimal->whole >> 48 || llabs(exponent) > TD_MAX_TEN || !digits))
        return false;
    const uint64_t upper = (uint64_t)(digits >> 64);
    const int zeros = upper ? __builtin_clzll(upper) : 64 + __builtin_clzll((uint64_t)digits);
    const struct td_power *ten = td_power_of_ten(exponent);
    // Four truncations lose less than 2 in all. The last leaves 63 bits, which convert as signed.
    const int64_t low = (int64_t)((digits << zeros >> 64) * ten->high >> 65);
    const uint64_t rounded = td_double_to_bits((double)low);
    const int64_t scale = ten->exponent + 65 - zeros;
    const int64_t biased = (int64_t)(rounded >> 52) + scale;
    *bits = rounded + ((uint64_t)scale << 52);
    return biased > 1 && biased < 0x7FF &&
           rounded == td_double_to_bits((double)((uint64_t)low + 2));
}

TD_TEMPLATE enum td_parse_fault to_float(const struct td_decimal *decimal, td_dtype dtype,
                                         uint64_t *bits) {
    const bool found =
        !decimal->overlong &&
        (dtype == TD_FLOAT64 ? round_wide(decimal, bits) : round_narrow(decimal, dtype, bits));
    if (TD_RARELY(!found))
        *bits = round_slowly(decimal->text, dtype);
    const struct td_float_format format = td_float_format(dtype);
    if (TD_RARELY(*bits >= format.infinity))
        return TD_PARSE_RANGE;
    *bits |= decimal->negative * format.sign;
    return TD_PARSE_OK;
}

struct integer {
    uint64_t magnitude;
    enum td_parse_fault fault;
};

// Digit by digit, for the likes of 1.5e3 and the 20 digits of the largest uint64.
static struct integer read_integer_slowly(const char *text, int64_t exponent) {
    int64_t places = td_scan_past_digits(text) - text + exponent; // left before the point
    uint64_t magnitude = 0;
    bool overflow = false;
    for (; td_is_digit(*text) || *text == '.'; text++) {
        if (*text == '.')
            continue;
        if (places-- > 0)
            overflow |= __builtin_mul_overflow(magnitude, 10, &magnitude) ||
                        __builtin_add_overflow(magnitude, *text - '0', &magnitude);
        else if (*text != '0')
            return (struct integer){0, TD_PARSE_MALFORMED};
    }
    for (; places > 0 && magnitude && !overflow; places--)
        overflow = __builtin_mul_overflow(magnitude, 10, &magnitude);
    return (struct integer){magnitude, overflow ? TD_PARSE_RANGE : TD_PARSE_OK};
}

TD_TEMPLATE enum td_parse_fault to_integer(const struct td_decimal *decimal, uint64_t lowest,
                                           uint64_t highest, uint64_t *bits) {
    struct integer integer = {decimal->whole, TD_PARSE_OK};
    if (TD_RARELY(decimal->overlong || decimal->fraction || decimal->tail || decimal->exponent))
        integer = read_integer_slowly(decimal->text, decimal->exponent);
    const uint64_t sign = -(uint64_t)decimal->negative;
    *bits = (integer.magnitude ^ sign) - sign;
    const bool fits = integer.magnitude <= ((-lowest & sign) | (highest & ~sign));
    return integer.fault || fits ? integer.fault : TD_PARSE_RANGE;
}

// What was read, and where it ends; NULL if it is malformed.
struct element {
    const char *end;
    uint64_t bits;
};

TD_TEMPLATE const char *after_word(const char *at, const char *word) {
    return memcmp(at, word, strlen(word)) == 0 ? at + strlen(word) : NULL;
}

static struct element read_non_finite(const char *at, td_dtype dtype) {
    const struct td_float_format format = td_float_format(dtype);
    const bool quoted = *at == '"';
    at += quoted;
    const uint64_t quiet = UINT64_C(1) << (format.fraction_bits - 1);
    struct element word = {after_word(at, "NaN"), format.infinity | quiet};
    if (!word.end)
        word = (struct element){after_word(at, "Infinity"), format.infinity};
    if (!word.end)
        word = (struct element){after_word(at, "-Infinity"), format.infinity | format.sign};
    if (word.end && quoted)
        word.end = after_word(word.end, "\"");
    return word;
}

TD_TEMPLATE struct element read_bool(const char *at) {
    const bool is_true = !memcmp(at, "true", 4);
    const bool is_false = !memcmp(at, "fals", 4) & (at[4] == 'e');
    return (struct element){(is_true | is_false) ? at + 5 - is_true : NULL, is_true};
}

// Constant in each copy of the loop. All integer dtypes of one size share a copy.
struct target {
    td_dtype dtype; // TD_INT64 for any integer
    size_t size;
    uint64_t lowest; // of an integer
    uint64_t highest;
};

TD_TEMPLATE enum td_parse_fault read_element(const char *at, struct target target,
                                             struct element *element) {
    const bool is_integer = target.dtype == TD_INT64;
    if (target.dtype == TD_BOOL) {
        *element = read_bool(at);
        return element->end ? TD_PARSE_OK : TD_PARSE_MALFORMED;
    }
    struct td_decimal decimal;
    element->end = td_scan_decimal(at, &decimal);
    if (TD_RARELY(!element->end)) {
        if (!is_integer)
            *element = read_non_finite(at, target.dtype);
        return element->end ? TD_PARSE_OK : TD_PARSE_MALFORMED;
    }
    return is_integer ? to_integer(&decimal, target.lowest, target.highest, &element->bits)
                      : to_float(&decimal, target.dtype, &element->bits);
}

TD_TEMPLATE struct td_parsed read_run(const char *at, struct target target, char *out,
                                      size_t limit) {
    for (size_t count = 0;;) {
        struct element element;
        const enum td_parse_fault fault = read_element(at, target, &element);
        if (TD_RARELY(fault))
            return (struct td_parsed){at, count, fault};
        const char *next = element.end;
        if (TD_RARELY(*next != ',')) {
            if (!td_ends_element(*next))
                return (struct td_parsed){at, count, TD_PARSE_MALFORMED};
            next = td_skip_space(next);
        }
        memcpy(out + count * target.size, &element.bits, target.size);
        if (++count == limit || *next != ',')
            return (struct td_parsed){next, count, TD_PARSE_OK};
        at = next + 1;
        if (*at == ' ') // as Python writes it
            at++;
        at = td_skip_space(at);
    }
}

TD_TEMPLATE struct td_parsed read_integers(const char *text, td_dtype dtype, size_t size, void *out,
                                           size_t limit) {
    const bool is_signed = td_dtype_is(dtype, TD_SIGNED);
    const uint64_t highest = UINT64_MAX >> (64 - 8 * size + is_signed);
    const struct target target = {TD_INT64, size, is_signed ? ~highest : 0, highest};
    return read_run(text, target, out, limit);
}

struct td_parsed td_parse_elements(const char *text, td_dtype dtype, void *elements, size_t limit) {
    switch (dtype) {
    case TD_FLOAT16:
        return read_run(text, (struct target){TD_FLOAT16, 2}, elements, limit);
    case TD_BFLOAT16:
        return read_run(text, (struct target){TD_BFLOAT16, 2}, elements, limit);
    case TD_FLOAT32:
        return read_run(text, (struct target){TD_FLOAT32, 4}, elements, limit);
    case TD_FLOAT64:
        return read_run(text, (struct target){TD_FLOAT64, 8}, elements, limit);
    case TD_BOOL:
        return read_run(text, (struct target){TD_BOOL, 1}, elements, limit);
    case TD_INT8:
    case TD_UINT8:
        return read_integers(text, dtype, 1, elements, limit);
    case TD_INT16:
    case TD_UINT16:
        return read_integers(text, dtype, 2, elements, limit);
    case TD_INT32:
    case TD_UINT32:
        return read_integers(text, dtype, 4, elements, limit);
    default:
        return read_integers(text, dtype, 8, elements, limit);
    }
}
