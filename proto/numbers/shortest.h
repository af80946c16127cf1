// The shortest decimal that reads back as a given float, after Giulietti's Schubfach.
//
// Scaled by a power of ten, the values that round to the float span between 0.1 and 1. So at most
// one integer lies among them, and then it is the answer; otherwise the nearest tenth is.
#pragma once

#include "proto/numbers/floats.h"
#include "proto/numbers/powers.h"

// (whole + tenths / 10) * 10^exponent
struct td_shortest {
    uint64_t whole; // below 10^16, or 10^8 for the narrow floats
    uint8_t tenths;
    int exponent;
};

// The scaled float. Fractions are in units of 2^-64.
struct td_scaled {
    uint64_t whole;
    uint64_t fraction;
    uint64_t below; // how far the values that round to it reach
    uint64_t above;
    int exponent;
};

// For zero, subnormals, powers of two and close calls. What is not finite gets a huge exponent.
struct td_shortest td_shortest_carefully(uint64_t bits, td_dtype dtype);

TD_TEMPLATE struct td_scaled td_shortest_scale(uint64_t significand, const struct td_power *place,
                                               td_dtype dtype) {
    td_uint128 product = (td_uint128)significand * place->high;
    if (dtype == TD_FLOAT64)
        product += (td_uint128)significand * place->low >> 64;
    return (struct td_scaled){(uint64_t)(product >> 64), (uint64_t)product, place->high / 2,
                              place->high / 2, place->exponent};
}

// An integer this close to the edge may be on either side of it: because of our own error, or, for
// a narrow float, that of a client that rounds to float64 first.
TD_TEMPLATE bool td_shortest_is_close(uint64_t distance, uint64_t reach, td_dtype dtype) {
    const uint64_t margin = dtype == TD_FLOAT64 ? 64 : UINT64_C(1) << 36;
    return distance - reach + margin < 2 * margin;
}

// Ties, which can only be 0.25 and 0.75, go to the even digit.
TD_TEMPLATE int td_shortest_tenths(uint64_t fraction) {
    return (int)(((fraction >> 4) * 10 + (UINT64_MAX >> 5) + (fraction >> 63)) >> 60);
}

// Takes the bits of a magnitude.
TD_TEMPLATE struct td_shortest td_shortest(uint64_t bits, td_dtype dtype) {
    const struct td_float_format format = td_float_format(dtype);
    const uint64_t one = UINT64_C(1) << format.fraction_bits;
    if (TD_RARELY(bits - one >= format.infinity - one || bits % one == 0))
        return td_shortest_carefully(bits, dtype);
    const int64_t place = (int64_t)(bits / one) - format.bias - format.fraction_bits;
    const struct td_scaled scaled =
        td_shortest_scale(bits % one + one, td_power_of_two(place), dtype);
    // The span's top is `past` an integer, which is within the span if that is less than its width.
    uint64_t past;
    const bool carried = __builtin_add_overflow(scaled.fraction, scaled.above, &past);
    const uint64_t width = 2 * scaled.above;
    if (TD_RARELY(td_shortest_is_close(past, 0, dtype) || td_shortest_is_close(past, width, dtype)))
        return td_shortest_carefully(bits, dtype);
    const uint64_t tenths = td_shortest_tenths(scaled.fraction) & -(uint64_t)(past >= width);
    return (struct td_shortest){scaled.whole + carried, tenths, scaled.exponent};
}
