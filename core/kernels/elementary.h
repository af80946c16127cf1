// Elementary functions from IEEE arithmetic alone. Unlike libm's, they give the same bits on every
// machine, and loops over them vectorise.
#pragma once

#include <math.h>

#include "core/kernels/variant.h"

// The number in [1, 2) with this 52-bit fraction.
TD_TEMPLATE double td_one_point(uint64_t fraction) {
    return td_double_from_bits(td_double_to_bits(1) | fraction);
}

// As `condition ? a : b`. Given many of those, gcc makes branches that it then cannot vectorise.
TD_TEMPLATE double td_choose(bool condition, double a, double b) {
    const uint64_t mask = -(uint64_t)condition;
    return td_double_from_bits((td_double_to_bits(a) & mask) | (td_double_to_bits(b) & ~mask));
}

// For |x| < 2^51. The sum has no room for a fraction, and holds the integer in its low bits.
#define TD_ROUNDER 0x1.8p52
TD_TEMPLATE double td_nearest_integer(double x) {
    return x + TD_ROUNDER - TD_ROUNDER;
}

TD_TEMPLATE double td_polynomial(double x, const double *coefficients, int count) {
    double sum = coefficients[count - 1];
    TD_UNROLL
    for (int i = count - 2; i >= 0; i--)
        sum = sum * x + coefficients[i];
    return sum;
}

// How many terms of each series to sum.
enum td_precision { TD_SINGLE, TD_DOUBLE };

// For a positive, finite x. Splits it into 2^e * m with m near 1, and sums
// log m = 2 atanh((m - 1) / (m + 1)).
TD_TEMPLATE double td_log2(double x, enum td_precision precision) {
    static const double series[] = {1.0,      1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,
                                    1.0 / 11, 1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19};
    const uint64_t bits = td_double_to_bits(td_choose(x < 0x1p-1022, x * 0x1p54, x));
    const uint64_t biased = (bits + td_double_to_bits(1) - td_double_to_bits(M_SQRT1_2)) >> 52;
    const double m = td_double_from_bits(bits - ((biased - 1023) << 52));
    const double e = td_double_from_bits(td_double_to_bits(TD_ROUNDER) + biased) - TD_ROUNDER -
                     td_choose(x < 0x1p-1022, 1023 + 54, 1023);
    const double s = (m - 1) / (m + 1);
    return e + 2 * M_LOG2E * s * td_polynomial(s * s, series, precision == TD_DOUBLE ? 10 : 6);
}

// For an integer n in [-1022, 1023].
TD_TEMPLATE double td_two_to_the(double n) {
    return td_double_from_bits((td_double_to_bits(n + TD_ROUNDER) + 1023) << 52);
}

TD_TEMPLATE double td_exp2(double x, enum td_precision precision) {
    static const double series[] = {1.0,
                                    1.0,
                                    1.0 / 2,
                                    1.0 / 6,
                                    1.0 / 24,
                                    1.0 / 120,
                                    1.0 / 720,
                                    1.0 / 5040,
                                    1.0 / 40320,
                                    1.0 / 362880,
                                    1.0 / 3628800,
                                    1.0 / 39916800,
                                    1.0 / 479001600,
                                    1.0 / 6227020800};
    x = td_choose(__builtin_fabs(x) > 2000, __builtin_copysign(2000, x), x);
    const double n = td_nearest_integer(x), half = td_nearest_integer(x / 2);
    const double rest = td_polynomial((x - n) * M_LN2, series, precision == TD_DOUBLE ? 14 : 10);
    return rest * td_two_to_the(half) * td_two_to_the(n - half);
}

// Has the special cases of C's pow. As a double, it is off by about |y log2(x)| units in the last
// place.
TD_TEMPLATE double td_pow(double x, double y, enum td_precision precision) {
    const double base = __builtin_fabs(x), exponent = __builtin_fabs(y);
    const double logarithm = td_choose(base < INFINITY, td_log2(base, precision), base);
    double power = td_exp2(y * td_choose(base == 0, -INFINITY, logarithm), precision);
    power = td_choose(y == 0, 1, td_choose(base == 1, 1, power));

    // What a negative base does depends on whether y is even, odd or fractional.
    const double small = td_choose(exponent >= 0x1p53, 0, exponent);
    const double parity = __builtin_fabs(small - (small + 0x1p53 - 0x1p53));
    power = td_choose(parity == 1, __builtin_copysign(power, x), power);
    const double if_negative = td_choose(parity * (1 - parity) == 0, power, NAN);
    return td_choose(x < 0, td_choose(base < INFINITY, if_negative, power), power);
}

// For |x| <= pi / 2, to about 1e-11.
TD_TEMPLATE double td_sin(double x) {
    static const double series[] = {
        1.0,          -1.0 / 6,        1.0 / 120,        -1.0 / 5040,
        1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000};
    return x * td_polynomial(x * x, series, 8);
}
