#include "proto/numbers/shortest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/literal.h"
#include "proto/numbers/parse.h"

// A power of two has its neighbour below at half the usual distance. That can leave a span of less
// than 0.1, and then the scale is ten times larger.
static struct td_scaled scale(uint64_t bits, td_dtype dtype) {
    const struct td_float_format format = td_float_format(dtype);
    const uint64_t one = UINT64_C(1) << format.fraction_bits;
    const uint64_t significand = bits < one ? bits : bits % one + one;
    const struct td_power *place =
        td_power_of_two((int64_t)MAX(bits / one, 1) - format.bias - format.fraction_bits);
    if (significand != one || bits == one)
        return td_shortest_scale(significand, place, dtype);
    struct td_power half = td_power_make(td_power_fraction(place) / 2, place->exponent);
    if (half.high + half.high / 2 < UINT64_MAX / 10)
        half = td_power_make(td_power_fraction(&half) * 10, half.exponent - 1);
    struct td_scaled scaled = td_shortest_scale(2 * significand, &half, dtype);
    scaled.above = half.high;
    return scaled;
}

// Whether it gives these bits when read directly, and when read as a float64 first.
static bool reads_back(uint64_t whole, int exponent, uint64_t bits, td_dtype dtype) {
    char text[32 + TD_TEXT_PADDING] = {0};
    snprintf(text, sizeof text, "%" PRIu64 "e%d", whole, exponent);
    uint64_t direct = 0;
    td_parse_elements(text, dtype, &direct, 1);
    return direct == bits && td_float_round(strtod(text, NULL), dtype) == bits;
}

// Whether the integer below or above the scaled float rounds to it.
static bool reaches(const struct td_scaled *scaled, bool up, uint64_t bits, td_dtype dtype) {
    const uint64_t distance = up ? ~scaled->fraction : scaled->fraction;
    const uint64_t reach = up ? scaled->above : scaled->below;
    if (!td_shortest_is_close(distance, reach, dtype))
        return distance < reach;
    // Here distances are multiples of 5^-exponent / 4, too coarse to be close without being a tie.
    if (scaled->exponent > 0 && scaled->exponent <= (dtype == TD_FLOAT64 ? 23 : 10))
        return bits % 2 == 0;
    return reads_back(scaled->whole + up, scaled->exponent, bits, dtype);
}

struct td_shortest td_shortest_carefully(uint64_t bits, td_dtype dtype) {
    if (bits == 0 || bits >= td_float_format(dtype).infinity)
        return (struct td_shortest){.exponent = bits ? TD_MAX_TEN : 0};
    const struct td_scaled scaled = scale(bits, dtype);
    for (int up = 0; up < 2; up++) {
        if (reaches(&scaled, up, bits, dtype))
            return (struct td_shortest){scaled.whole + up, 0, scaled.exponent};
    }
    const int tenths = td_shortest_tenths(scaled.fraction);
    const uint64_t nearest = tenths * (UINT64_MAX / 10);
    const bool too_low = nearest < scaled.fraction && scaled.fraction - nearest > scaled.below;
    return (struct td_shortest){scaled.whole, tenths + too_low, scaled.exponent};
}
