// Floats against the C library. With LITERAL_TEST_EXHAUSTIVE=1 in the environment, and
// CK_TIMEOUT_MULTIPLIER=100, every float32 is tried instead of a sample.
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "literals.h"

// Check's own assertions make a system call even when they hold.
#define require(condition, ...) ((condition) ? (void)0 : ck_abort_msg(__VA_ARGS__))

static const struct format {
    int fraction_bits;
    int bias;
} formats[] = {
    [TD_FLOAT16] = {10, 15},
    [TD_BFLOAT16] = {7, 127},
    [TD_FLOAT32] = {23, 127},
    [TD_FLOAT64] = {52, 1023},
};

static uint64_t infinity_of(td_dtype dtype) {
    return (uint64_t)(2 * formats[dtype].bias + 1) << formats[dtype].fraction_bits;
}

// Infinity's bits give the power of two that would follow the largest float.
static double value_of(uint64_t bits, td_dtype dtype) {
    const struct format format = formats[dtype];
    const uint64_t one = UINT64_C(1) << format.fraction_bits;
    const int biased = (int)(bits >> format.fraction_bits);
    return ldexp((double)((bits & (one - 1)) + (biased ? one : 0)),
                 (biased ? biased : 1) - format.bias - format.fraction_bits);
}

static double halfway_above(uint64_t bits, td_dtype dtype) {
    return (value_of(bits, dtype) + value_of(bits + 1, dtype)) / 2;
}

static double strtod_toward(const char *text, int direction) {
    fesetround(direction);
    const double value = strtod(text, NULL);
    fesetround(FE_TONEAREST);
    return value;
}

// The magnitudes that round to one float. A tie belongs to the even one.
struct span {
    double low;
    double high;
    bool closed;
    bool is_float64;
};

static struct span span_of(uint64_t bits, td_dtype dtype) {
    if (dtype == TD_FLOAT64)
        return (struct span){value_of(bits, dtype), value_of(bits, dtype), true, true};
    return (struct span){bits ? halfway_above(bits - 1, dtype) : 0, halfway_above(bits, dtype),
                         bits % 2 == 0, false};
}

static bool holds(struct span span, double value) {
    return span.closed ? span.low <= value && value <= span.high
                       : span.low < value && value < span.high;
}

// Whether the text rounds into the span, both exactly and by way of float64.
static bool reads_into(struct span span, const char *text) {
    const double value = strtod(text, NULL);
    if (span.is_float64 || !span.closed || (value != span.low && value != span.high))
        return holds(span, value);
    return holds(span, strtod_toward(text, FE_DOWNWARD)) &&
           holds(span, strtod_toward(text, FE_UPWARD));
}

// digits * 10^exponent, without trailing zeros.
struct decimal {
    uint64_t digits;
    long exponent;
};

static struct decimal take_apart(const char *text) {
    struct decimal decimal = {0};
    bool after_point = false;
    for (; (*text >= '0' && *text <= '9') || *text == '.'; text++) {
        decimal.exponent -= after_point;
        if (*text == '.')
            after_point = true;
        else
            decimal.digits = decimal.digits * 10 + (uint64_t)(*text - '0');
    }
    require(after_point || *text == 'e', "a float is written as an integer");
    decimal.exponent += *text == 'e' ? strtol(text + 1, NULL, 10) : 0;
    for (; decimal.digits && decimal.digits % 10 == 0; decimal.digits /= 10)
        decimal.exponent++;
    return decimal;
}

// Most are far enough outside to be told by arithmetic, which makes the exhaustive run bearable.
static bool decimal_reads_into(struct span span, struct decimal decimal) {
    const double rough = (double)decimal.digits * pow(10, (double)decimal.exponent);
    if (!span.is_float64 && (rough < span.low * (1 - 1e-14) || rough > span.high * (1 + 1e-14)))
        return false;
    char text[48];
    snprintf(text, sizeof text, "%llue%ld", (unsigned long long)decimal.digits, decimal.exponent);
    return reads_into(span, text);
}

// If any shorter decimal were in the span, so would be one of the two on either side of this one.
static void check_written(const char *text, uint64_t bits, td_dtype dtype) {
    const struct span span = span_of(bits, dtype);
    require(reads_into(span, text), "%.30s is not %a", text, value_of(bits, dtype));
    const struct decimal written = take_apart(text);
    for (uint64_t up = 0; up < 2 && written.digits >= 10; up++) {
        const struct decimal shorter = {written.digits / 10 + up, written.exponent + 1};
        require(!decimal_reads_into(span, shorter), "%.30s is not the shortest", text);
    }
}

// Takes the bits of magnitudes, and tries each with both signs.
static void check_round_trip(const uint64_t *magnitudes, size_t count, td_dtype dtype) {
    const size_t size = td_dtype_size(dtype);
    struct td_tensor *tensor, *read;
    assert_ok(td_tensor_create(dtype, &(struct td_shape){1, {(int64_t)count}}, &tensor, &error));
    for (uint64_t sign = 0; sign < 2; sign++) {
        for (size_t i = 0; i < count; i++)
            memcpy((char *)tensor->data + i * size,
                   &(uint64_t){magnitudes[i] | sign << (8 * size - 1)}, size);
        struct td_buffer text = write_text(tensor);
        const struct td_literal literal = {text.data, text.length, text.data};
        assert_ok(td_literal_read(&literal, "x", dtype, NULL, &read, &error));
        ck_assert(read->bytes == tensor->bytes && !memcmp(read->data, tensor->data, read->bytes));
        const char *comma = text.data;
        for (size_t i = 0; i < count && !sign; i++, comma = strchrnul(comma + 1, ','))
            check_written(comma + 1, magnitudes[i], dtype);
        td_buffer_fini(&text);
        td_tensor_unref(read);
    }
    td_tensor_unref(tensor);
}

enum { BATCH = 1 << 14 };

static void check_range(uint64_t first, uint64_t step, td_dtype dtype) {
    static uint64_t magnitudes[BATCH];
    for (uint64_t bits = first, end = infinity_of(dtype); bits < end;) {
        size_t count = 0;
        for (; count < BATCH && bits < end; bits += step)
            magnitudes[count++] = bits;
        check_round_trip(magnitudes, count, dtype);
    }
}

START_TEST(floats_survive_in_the_fewest_digits) {
    const td_dtype dtype = (td_dtype)_i;
    const bool all =
        td_dtype_size(dtype) == 2 || (dtype == TD_FLOAT32 && getenv("LITERAL_TEST_EXHAUSTIVE"));
    const uint64_t samples = getenv("LITERAL_TEST_EXHAUSTIVE") ? 30000001 : 300007;
    check_range(0, all ? 1 : infinity_of(dtype) / samples | 1, dtype);
}

START_TEST(powers_of_two_and_their_neighbours_survive) {
    const uint64_t one = UINT64_C(1) << formats[_i].fraction_bits;
    for (uint64_t first = 0; first < 40; first++) {
        check_range(first, one, (td_dtype)_i);
        check_range(one - 1 - first, one, (td_dtype)_i);
    }
}

static void check_rewritten(const char *text, td_dtype dtype, const char *expected) {
    struct td_tensor *tensor;
    assert_ok(read_text(text, dtype, NULL, &tensor));
    struct td_buffer written = write_text(tensor);
    ck_assert_str_eq(written.data, expected);
    td_buffer_fini(&written);
    td_tensor_unref(tensor);
}

// 7.038531e-26 is this float32, but as a float64 it is a tie that goes to the next one.
START_TEST(a_digit_is_spent_for_clients_that_read_float64) {
    check_rewritten("7.038531e-26", TD_FLOAT32, "7.0385307e-26");
}

// Infinity's bits stand for a refusal.
static void check_read(const char *text, td_dtype dtype, uint64_t expected) {
    struct td_tensor *tensor = NULL;
    uint64_t bits = infinity_of(dtype);
    if (read_text(text, dtype, NULL, &tensor) == TD_OK) {
        memcpy(&bits, tensor->data, tensor->bytes);
        require(bits != infinity_of(dtype), "%s overflows unnoticed", text);
    }
    require(bits == expected, "%s is read as %a", text, value_of(bits, dtype));
    td_tensor_unref(tensor);
}

// The texts beside a tie differ from it far past what a float64 holds.
START_TEST(narrow_floats_are_rounded_once) {
    const td_dtype dtype = (td_dtype)_i;
    const uint64_t step = dtype == TD_FLOAT32 ? 200003 : 3;
    for (int64_t bits = (int64_t)infinity_of(dtype) - 1; bits >= 0; bits -= (int64_t)step) {
        const double tie = halfway_above(bits, dtype);
        char text[160];
        snprintf(text, sizeof text, "%.120e", tie);
        check_read(text, dtype, bits + bits % 2);
        for (int up = 0; up < 2; up++) {
            const long double beside = nextafterl(tie, up ? INFINITY : 0);
            snprintf(text, sizeof text, "%.22Le", beside);
            check_read(text, dtype, bits + up);
        }
    }
}

static char *add_digits(char *text, uint64_t count, uint64_t *seed) {
    const uint64_t zeros = next_random(seed) % 4 ? 0 : next_random(seed) % 24;
    for (uint64_t i = 0; i < count; i++)
        *text++ = (char)('0' + (i < zeros ? 0 : next_random(seed) % 10));
    return text;
}

static void make_decimal(char *text, int max_exponent, uint64_t *seed) {
    *text++ = (char)('0' + next_random(seed) % 10);
    if (text[-1] != '0' && next_random(seed) % 2)
        text = add_digits(text, next_random(seed) % 22, seed);
    if (next_random(seed) % 4)
        text = add_digits(stpcpy(text, "."), 1 + next_random(seed) % 27, seed);
    *text = '\0';
    if (next_random(seed) % 2)
        sprintf(text, "e%d", (int)(next_random(seed) % (2 * max_exponent)) - max_exponent);
}

START_TEST(random_decimals_agree_with_the_c_library) {
    uint64_t seed = 1;
    const int trials = getenv("LITERAL_TEST_EXHAUSTIVE") ? 30000000 : 300000;
    for (int trial = 0; trial < trials; trial++) {
        char text[80];
        make_decimal(text, trial % 2 ? 70 : 360, &seed);
        uint64_t wide = 0, narrow = 0;
        memcpy(&wide, &(double){strtod(text, NULL)}, sizeof(double));
        memcpy(&narrow, &(float){strtof(text, NULL)}, sizeof(float));
        check_read(text, TD_FLOAT64, wide);
        check_read(text, TD_FLOAT32, narrow);
    }
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, floats_survive_in_the_fewest_digits, TD_FLOAT16, TD_FLOAT64 + 1);
    tcase_add_loop_test(tests, powers_of_two_and_their_neighbours_survive, TD_FLOAT32,
                        TD_FLOAT64 + 1);
    tcase_add_test(tests, a_digit_is_spent_for_clients_that_read_float64);
    tcase_add_loop_test(tests, narrow_floats_are_rounded_once, TD_FLOAT16, TD_FLOAT32 + 1);
    tcase_add_test(tests, random_decimals_agree_with_the_c_library);
}
