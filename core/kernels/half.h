// The 16-bit floats, to and from float32. Rounding is to nearest even, and a NaN stays one. There
// are no branches, and the 16 bits travel in 32, so that loops over these vectorise well.
#pragma once

#include <stdint.h>

union td_float_bits {
    float value;
    uint32_t bits;
};

static inline uint32_t td_float_to_bits(float value) {
    return (union td_float_bits){.value = value}.bits;
}

static inline float td_float_from_bits(uint32_t bits) {
    return (union td_float_bits){.bits = bits}.value;
}

static inline float td_bfloat16_widen(uint32_t half) {
    return td_float_from_bits(half << 16);
}

static inline uint32_t td_bfloat16_narrow(float value) {
    const uint32_t bits = td_float_to_bits(value);
    const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return (__builtin_isnan(value) ? bits | 0x400000 : rounded) >> 16;
}

static inline float td_float16_widen(uint32_t half) {
    const int32_t magnitude = (int32_t)(half & 0x7FFF);
    const int32_t rebias = (magnitude >= 0x7C00 ? 255 - 31 : 127 - 15) << 23;
    const uint32_t normal = (uint32_t)((magnitude << 13) + rebias);
    const uint32_t subnormal = td_float_to_bits((float)magnitude * 0x1p-24F);
    return td_float_from_bits((half & 0x8000U) << 16 | (magnitude < 0x400 ? subnormal : normal));
}

static inline uint32_t td_float16_narrow(float value) {
    const uint32_t bits = td_float_to_bits(value);
    const int32_t magnitude = (int32_t)(bits & 0x7FFFFFFF);
    const int32_t normal = (magnitude - ((127 - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    // Next to 0.5, floats are as far apart as float16's subnormals, so the addition rounds.
    const int32_t subnormal = (int32_t)(td_float_to_bits(__builtin_fabsf(value) + 0.5F) & 0x7FF);
    int32_t half = magnitude < (127 - 14) << 23 ? subnormal : normal;
    half = half > 0x7C00 ? 0x7C00 : half;
    half = magnitude > 0x7F800000 ? 0x7E00 | (magnitude >> 13 & 0x3FF) : half;
    return (bits >> 16 & 0x8000) | (uint32_t)half;
}
