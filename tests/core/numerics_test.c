// The 16-bit floats and the elementary functions, against their definitions and libm.
#include <float.h>
#include <math.h>

#include "assertions.h"
#include "core/kernels/elementary.h"
#include "core/kernels/half.h"

static const struct {
    td_dtype dtype;
    int fraction_bits, bias;
    float (*widen)(uint32_t);
    uint32_t (*narrow)(float);
} formats[] = {{TD_FLOAT16, 10, 15, td_float16_widen, td_float16_narrow},
               {TD_BFLOAT16, 7, 127, td_bfloat16_widen, td_bfloat16_narrow}};

static int infinity_of(int format) {
    return 0x7FFF >> formats[format].fraction_bits << formats[format].fraction_bits;
}

// Reads infinity's bits as the next power of two, which is where rounding takes it to be.
static double magnitude_of(int format, int bits) {
    const int one = 1 << formats[format].fraction_bits, exponent = bits / one;
    return ldexp(bits % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - formats[format].bias - formats[format].fraction_bits);
}

START_TEST(every_half_widens_exactly) {
    for (int bits = 0; bits <= UINT16_MAX; bits++) {
        const int magnitude = bits & 0x7FFF;
        const float wide = formats[_i].widen((uint32_t)bits);
        const double expected =
            magnitude == infinity_of(_i) ? INFINITY : magnitude_of(_i, magnitude);
        const bool right =
            magnitude > infinity_of(_i)
                ? isnan(wide) && isnan(formats[_i].widen(formats[_i].narrow(wide)))
                : fabsf(wide) == expected && formats[_i].narrow(wide) == (uint32_t)bits;
        if (!right || !signbit(wide) != (bits == magnitude))
            ck_abort_msg("%#x widens to %a", bits, wide);
    }
}

// Tries both sides of every boundary, and the boundary, in software and in each kernel.
START_TEST(every_half_rounds_to_nearest_even) {
    for (int below = 0; below < infinity_of(_i); below++) {
        const float tie = (float)((magnitude_of(_i, below) + magnitude_of(_i, below + 1)) / 2);
        enum { TRIED = 21 }; // a vector, a short one and a single lane
        const float near[] = {nextafterf(tie, 0), tie, nextafterf(tie, INFINITY)};
        const int expected[] = {below, below + below % 2, below + 1};
        double values[TRIED];
        for (int i = 0; i < TRIED; i++)
            values[i] = near[(i + below) % 3];
        for (int isa = 0; isa < TD_ISA_COUNT && select_isa(isa); isa++) {
            uint16_t stored[TRIED];
            td_kernels()->store_rescaled(stored, formats[_i].dtype, values, TRIED,
                                         &(struct td_rescaling){0, 1, -INFINITY, INFINITY});
            for (int i = 0; i < TRIED; i++) {
                if (stored[i] != expected[(i + below) % 3] ||
                    formats[_i].narrow((float)-values[i]) != (stored[i] | 0x8000U))
                    ck_abort_msg("%a rounds to %#x on %s", values[i], stored[i], td_isa_name());
            }
        }
    }
    ck_assert_int_eq(formats[_i].narrow(FLT_MAX), infinity_of(_i));
    ck_assert(isnan(formats[_i].widen(formats[_i].narrow(td_float_from_bits(0x7F800001)))));
}

START_TEST(pow_is_close_to_libms) {
    uint64_t state = 1;
    for (int i = 0; i < 100000; i++) {
        const double x =
            ldexp(td_one_point(next_random(&state) >> 12), (int)random_below(&state, 120) - 60);
        const double y = 4 * td_one_point(next_random(&state) >> 12) - 6;
        if (fabs(td_pow(x, y, TD_DOUBLE) / pow(x, y) - 1) > 3e-14 ||
            fabs(td_pow(x, y, TD_SINGLE) / pow(x, y) - 1) > 1e-9)
            ck_abort_msg("pow(%a, %a) is %a", x, y, td_pow(x, y, TD_DOUBLE));
    }
}

START_TEST(pow_has_the_special_cases_of_libms) {
    static const double magnitudes[] = {0, 0x1p-1070,  0.5,   1,        2,
                                        3, 0x1p52 + 1, 1e300, INFINITY, NAN};
    for (int i = 0; i < 2 * COUNT(magnitudes); i++) {
        for (int j = 0; j < 2 * COUNT(magnitudes); j++) {
            const double x = magnitudes[i / 2] * (i % 2 ? -1 : 1);
            const double y = magnitudes[j / 2] * (j % 2 ? -1 : 1);
            const double got = td_pow(x, y, TD_DOUBLE), expected = pow(x, y);
            const bool close = got == expected || fabs(got / expected - 1) < 1e-12;
            if (isnan(expected) ? !isnan(got) : !close || !signbit(got) != !signbit(expected))
                ck_abort_msg("pow(%g, %g) is %g, not %g", x, y, got, expected);
        }
    }
}

START_TEST(sin_is_close_to_libms) {
    for (int i = -100; i <= 100; i++)
        ck_assert_double_eq_tol(td_sin(i * M_PI / 200), sin(i * M_PI / 200), 1e-11);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_half_widens_exactly, 0, COUNT(formats));
    tcase_add_loop_test(tests, every_half_rounds_to_nearest_even, 0, COUNT(formats));
    tcase_add_test(tests, pow_is_close_to_libms);
    tcase_add_test(tests, pow_has_the_special_cases_of_libms);
    tcase_add_test(tests, sin_is_close_to_libms);
}
