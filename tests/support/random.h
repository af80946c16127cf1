#pragma once

#include <stdint.h>

// The next of a seeded sequence of random bits.
static inline uint64_t next_random(uint64_t *state) {
    uint64_t bits = 0;
    for (int half = 0; half < 2; half++) {
        *state = *state * 6364136223846793005U + 1442695040888963407U;
        bits = bits << 32 | *state >> 32;
    }
    return bits;
}
