// What the kernels and the number codec share: forced inlining, and doubles as bits.
#pragma once

#include <stdint.h>

// Such a function is a template: callers pass constants, and the compiler specialises it.
#define TD_TEMPLATE static inline __attribute__((always_inline))

union td_double_bits {
    double value;
    uint64_t bits;
};

TD_TEMPLATE uint64_t td_double_to_bits(double value) {
    return (union td_double_bits){.value = value}.bits;
}

TD_TEMPLATE double td_double_from_bits(uint64_t bits) {
    return (union td_double_bits){.bits = bits}.value;
}
