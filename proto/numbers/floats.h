// The four float dtypes as bit fields, so that one piece of code serves them all.
#pragma once

#include <sys/param.h>

#include "core/dtype.h"
#include "proto/numbers/digits.h"

struct td_float_format {
    int fraction_bits;
    int bias;
    uint64_t infinity; // the bits; those of NaNs are higher
    uint64_t sign;
};

TD_TEMPLATE struct td_float_format td_float_format(td_dtype dtype) {
    switch (dtype) {
    case TD_FLOAT16:
        return (struct td_float_format){10, 15, 0x7C00, 0x8000};
    case TD_BFLOAT16:
        return (struct td_float_format){7, 127, 0x7F80, 0x8000};
    case TD_FLOAT32:
        return (struct td_float_format){23, 127, 0x7F800000, 0x80000000};
    default:
        return (struct td_float_format){52, 1023, UINT64_C(0x7FF) << 52, UINT64_C(1) << 63};
    }
}

// The bits of the float nearest to a magnitude; infinity's or higher if it is too large.
TD_TEMPLATE uint64_t td_float_round(double magnitude, td_dtype dtype) {
    if (dtype == TD_FLOAT64)
        return td_double_to_bits(magnitude);
    if (dtype == TD_FLOAT32) {
        const float rounded = (float)magnitude;
        uint32_t bits;
        memcpy(&bits, &rounded, sizeof bits);
        return bits;
    }
    // Adding a power of two whose last place is the result's has the processor do the rounding.
    const struct td_float_format format = td_float_format(dtype);
    const uint64_t lowest = 1023 + 1 - format.bias, highest = 1023 + format.bias;
    const uint64_t exponent = MIN(MAX(td_double_to_bits(magnitude) >> 52, lowest), highest);
    const uint64_t power = (exponent + 52 - format.fraction_bits) << 52;
    const uint64_t places = td_double_to_bits(magnitude + td_double_from_bits(power)) - power;
    return ((exponent - lowest) << format.fraction_bits) + places;
}
