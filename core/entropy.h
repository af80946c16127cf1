// Bits that nobody can predict, for seeds, salts and ETags.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

static inline uint64_t td_entropy(void) {
    uint64_t bits;
    if (getentropy(&bits, sizeof bits) != 0)
        abort(); // every kernel since Linux 3.17 gives them
    return bits;
}
