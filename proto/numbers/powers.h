// Powers of ten in binary and powers of two in decimal, worked out as the program starts.
// Each is exact if it can be, and otherwise too low by less than one part in 2^115.
#pragma once

#include "proto/numbers/digits.h"

enum {
    TD_MAX_TEN = 350,   // takes any 128-bit integer past the range of float64
    TD_MIN_TWO = -1074, // the last place of the smallest float64
    TD_MAX_TWO = 971,   // and of the largest
    TD_MAX_ROUGH_TEN = 64,
};

// 10^n = fraction / 2^128 * 2^exponent, with the fraction's top bit set.
// 2^n = fraction / 2^128 * 10^exponent, with fraction / 2^128 in [0.1, 1).
struct td_power {
    uint64_t high;
    uint64_t low;
    int exponent;
};

struct td_powers {
    struct td_power tens[2 * TD_MAX_TEN + 1];
    struct td_power twos[TD_MAX_TWO - TD_MIN_TWO + 1];
    double rough_tens[2 * TD_MAX_ROUGH_TEN + 1];
};

extern struct td_powers td_powers;

TD_TEMPLATE const struct td_power *td_power_of_ten(int64_t n) {
    return &td_powers.tens[n + TD_MAX_TEN];
}

TD_TEMPLATE const struct td_power *td_power_of_two(int64_t n) {
    return &td_powers.twos[n - TD_MIN_TWO];
}

// Good to the last place of a double.
TD_TEMPLATE double td_rough_power_of_ten(int64_t n) {
    return td_powers.rough_tens[n + TD_MAX_ROUGH_TEN];
}

TD_TEMPLATE td_uint128 td_power_fraction(const struct td_power *power) {
    return (td_uint128)power->high << 64 | power->low;
}

TD_TEMPLATE struct td_power td_power_make(td_uint128 fraction, int exponent) {
    return (struct td_power){(uint64_t)(fraction >> 64), (uint64_t)fraction, exponent};
}
