#include "proto/numbers/powers.h"

#include <math.h>

struct td_powers td_powers;

static struct td_power normalize(td_uint128 fraction, int exponent) {
    const int shift = __builtin_clzll((uint64_t)(fraction >> 64));
    return td_power_make(fraction << shift, exponent - shift);
}

static void fill_tens(void) {
    struct td_power *one = &td_powers.tens[TD_MAX_TEN];
    *one = td_power_make((td_uint128)1 << 127, 1);
    for (int n = 1; n <= TD_MAX_TEN; n++) {
        const struct td_power *large = one + n - 1, *small = one - n + 1;
        one[n] = normalize((td_power_fraction(large) >> 3) * 5, large->exponent + 4);
        one[-n] = normalize(td_power_fraction(small) / 5, small->exponent - 1);
    }
    for (int n = -TD_MAX_ROUGH_TEN; n <= TD_MAX_ROUGH_TEN; n++)
        td_powers.rough_tens[n + TD_MAX_ROUGH_TEN] =
            ldexp((double)one[n].high, one[n].exponent - 64);
}

// Divides each by the least power of ten that brings it below 1.
static void fill_twos(void) {
    int exponent = -TD_MAX_TEN;
    for (int n = TD_MIN_TWO; n <= TD_MAX_TWO; n++) {
        while (n + td_power_of_ten(-exponent)->exponent > 0)
            exponent++;
        const struct td_power *ten = td_power_of_ten(-exponent);
        td_powers.twos[n - TD_MIN_TWO] =
            td_power_make(td_power_fraction(ten) >> -(n + ten->exponent), exponent);
    }
}

__attribute__((constructor)) static void fill_powers(void) {
    fill_tens();
    fill_twos();
}
