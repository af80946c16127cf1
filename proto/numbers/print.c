#include "proto/numbers/print.h"

#include <stdlib.h>

#include "proto/numbers/shortest.h"

// Floats from 0.000001 up to, but not including, 1e16 are written without an exponent.
enum { MAX_LEADING_ZEROS = 5, MAX_WHOLE_DIGITS = 16 };

size_t td_print_bound(td_dtype dtype) {
    static const unsigned char bounds[TD_DTYPE_END] = {
        [TD_FLOAT16] = sizeof "\"-Infinity\"",
        [TD_BFLOAT16] = sizeof "-1000000000000000.0",
        [TD_FLOAT32] = sizeof "-1000000000000000.0",
        [TD_FLOAT64] = sizeof "-0.0000012345678901234567",
        [TD_INT8] = sizeof "-128",
        [TD_INT16] = sizeof "-32768",
        [TD_INT32] = sizeof "-2147483648",
        [TD_INT64] = sizeof "-9223372036854775808",
        [TD_UINT8] = sizeof "255",
        [TD_UINT16] = sizeof "65535",
        [TD_UINT32] = sizeof "4294967295",
        [TD_UINT64] = sizeof "18446744073709551615",
        [TD_BOOL] = sizeof "false",
    };
    return bounds[dtype] - 1U;
}

TD_TEMPLATE uint64_t load_element(const char *elements, size_t index, size_t size) {
    uint64_t bits = 0;
    memcpy(&bits, elements + index * size, size);
    return bits;
}

// The digits of each number below 10^4. Looking them up is quicker than dividing.
static uint32_t fours[10000];

__attribute__((constructor)) static void fill_fours(void) {
    for (uint32_t n = 0; n < 10000; n++)
        fours[n] = n / 1000 | n / 100 % 10 << 8 | n / 10 % 10 << 16 | n % 10 << 24;
}

// The eight digits of a number below 10^8.
TD_TEMPLATE uint64_t split(uint64_t number) {
    return fours[(uint32_t)number / 10000] | (uint64_t)fours[(uint32_t)number % 10000] << 32;
}

// These two need a digit other than zero.
TD_TEMPLATE int leading_zeros(uint64_t digits) {
    return __builtin_ctzll(digits) >> 3;
}

TD_TEMPLATE int trailing_zeros(uint64_t digits) {
    return __builtin_clzll(digits) >> 3;
}

// For a number below 10^8.
TD_TEMPLATE char *print_small(char *out, uint64_t number) {
    const uint64_t digits = split(number);
    const int zeros = leading_zeros(digits | UINT64_C(1) << 56);
    td_digits_store(out, digits >> 8 * zeros);
    return out + 8 - zeros;
}

TD_TEMPLATE char *print_eight(char *out, uint64_t number) {
    td_digits_store(out, split(number % TD_1E8));
    return out + 8;
}

TD_TEMPLATE char *print_unsigned(char *out, uint64_t number) {
    if (number < TD_1E8)
        return print_small(out, number);
    const uint64_t upper = number / TD_1E8;
    out = upper < TD_1E8 ? print_small(out, upper)
                         : print_eight(print_small(out, upper / TD_1E8), upper);
    return print_eight(out, number);
}

TD_TEMPLATE char *print_integers(char *out, const char *elements, size_t count, size_t size,
                                 bool is_signed) {
    const uint64_t sign = (uint64_t)is_signed << (8 * size - 1);
    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = load_element(elements, i, size);
        const bool negative = bits & sign;
        const uint64_t extended = (bits ^ sign) - sign;
        *out = '-';
        out = print_unsigned(out + negative, (extended ^ -(uint64_t)negative) + negative);
        *out++ = ',';
    }
    return out;
}

static char *print_bools(char *out, const char *elements, size_t count) {
    static const char words[2][8] = {"false,", "true,"};
    for (size_t i = 0; i < count; i++) {
        const bool value = elements[i];
        memcpy(out, words[value], sizeof *words);
        out += strlen("false,") - value;
    }
    return out;
}

// A float's digits, with enough zeros on both sides that each notation is two copies from them.
struct spelling {
    char text[52];
    int first; // the first digit other than zero
    int end;   // after the last
    int point; // the digit that the decimal point comes before
};

enum { FIRST_DIGIT = 8 }; // where `whole` starts, padded to 8 or 16 digits

TD_TEMPLATE void spell(struct td_shortest shortest, td_dtype dtype, struct spelling *spelling) {
    const int tenths_at = FIRST_DIGIT + (dtype == TD_FLOAT64 ? 16 : 8);
    const uint64_t upper = dtype == TD_FLOAT64 ? split(shortest.whole / TD_1E8) : 0;
    const uint64_t lower = split(dtype == TD_FLOAT64 ? shortest.whole % TD_1E8 : shortest.whole);
    memset(spelling->text, '0', sizeof spelling->text);
    if (dtype == TD_FLOAT64)
        td_digits_store(spelling->text + FIRST_DIGIT, upper);
    td_digits_store(spelling->text + tenths_at - 8, lower);
    spelling->text[tenths_at] = (char)('0' + shortest.tenths);
    spelling->first = upper   ? FIRST_DIGIT + leading_zeros(upper)
                      : lower ? tenths_at - 8 + leading_zeros(lower)
                              : tenths_at;
    const int whole_end = lower   ? tenths_at - trailing_zeros(lower)
                          : upper ? tenths_at - 8 - trailing_zeros(upper)
                                  : 0;
    spelling->end = MAX(whole_end, -(shortest.tenths != 0) & (tenths_at + 1));
    spelling->point = tenths_at + shortest.exponent;
}

static char *print_scientific(char *out, const struct spelling *spelling) {
    const int count = spelling->end - spelling->first;
    const int exponent = spelling->point - spelling->first - 1;
    out[0] = spelling->text[spelling->first];
    out[1] = '.';
    memcpy(out + 2, spelling->text + spelling->first + 1, 16);
    out += count + (count > 1);
    out[0] = 'e';
    out[1] = '-';
    return print_small(out + 1 + (exponent < 0), (uint64_t)abs(exponent));
}

TD_TEMPLATE char *print_positional(char *out, const struct spelling *spelling, td_dtype dtype) {
    const int64_t point = spelling->point, end = spelling->end;
    const int64_t whole_digits = MAX(point - spelling->first, 1);
    memcpy(out, spelling->text + point - whole_digits, MAX_WHOLE_DIGITS);
    out += whole_digits;
    *out++ = '.';
    memcpy(out, spelling->text + point, dtype == TD_FLOAT64 ? 24 : 16);
    return out + MAX(end - point, 1);
}

TD_TEMPLATE char *print_float(char *out, uint64_t bits, const struct spelling *spelling,
                              td_dtype dtype) {
    const struct td_float_format format = td_float_format(dtype);
    const bool negative = bits & format.sign;
    const int64_t places = (int64_t)spelling->point - spelling->first;
    *out = '-';
    if (!TD_RARELY(places < -MAX_LEADING_ZEROS || places > MAX_WHOLE_DIGITS))
        return print_positional(out + negative, spelling, dtype);
    if ((bits & ~format.sign) < format.infinity)
        return print_scientific(out + negative, spelling);
    if ((bits & ~format.sign) != format.infinity)
        return stpcpy(out, "\"NaN\"");
    return stpcpy(out, negative ? "\"-Infinity\"" : "\"Infinity\"");
}

// Three short loops overlap better than one long one, and a processor stalls on loading bytes that
// several stores have only just written.
TD_TEMPLATE char *print_floats(char *out, const char *elements, size_t count, size_t size,
                               td_dtype dtype) {
    enum { BATCH = 64 };
    struct td_shortest decimals[BATCH];
    struct spelling spellings[BATCH];
    const uint64_t sign = td_float_format(dtype).sign;
    for (size_t done = 0; done < count; done += BATCH) {
        const size_t batch = MIN(count - done, BATCH);
        for (size_t i = 0; i < batch; i++)
            decimals[i] = td_shortest(load_element(elements, done + i, size) & ~sign, dtype);
        for (size_t i = 0; i < batch; i++)
            spell(decimals[i], dtype, &spellings[i]);
        for (size_t i = 0; i < batch; i++) {
            out = print_float(out, load_element(elements, done + i, size), &spellings[i], dtype);
            *out++ = ',';
        }
    }
    return out;
}

char *td_print_elements(char *out, td_dtype dtype, const void *elements, size_t count) {
    const bool is_signed = td_dtype_is(dtype, TD_SIGNED);
    switch (dtype) {
    case TD_FLOAT16:
        return print_floats(out, elements, count, 2, TD_FLOAT16);
    case TD_BFLOAT16:
        return print_floats(out, elements, count, 2, TD_BFLOAT16);
    case TD_FLOAT32:
        return print_floats(out, elements, count, 4, TD_FLOAT32);
    case TD_FLOAT64:
        return print_floats(out, elements, count, 8, TD_FLOAT64);
    case TD_BOOL:
        return print_bools(out, elements, count);
    case TD_INT8:
    case TD_UINT8:
        return print_integers(out, elements, count, 1, is_signed);
    case TD_INT16:
    case TD_UINT16:
        return print_integers(out, elements, count, 2, is_signed);
    case TD_INT32:
    case TD_UINT32:
        return print_integers(out, elements, count, 4, is_signed);
    default:
        return print_integers(out, elements, count, 8, is_signed);
    }
}
