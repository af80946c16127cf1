// Eight decimal digits at a time, one in each byte of a word, with the first in the lowest.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "core/bits.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words are read as text");

#define TD_RARELY(condition) __builtin_expect(!!(condition), 0)

#define TD_EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))
#define TD_1E8 UINT64_C(100000000)

typedef unsigned __int128 td_uint128;

TD_TEMPLATE bool td_is_digit(char c) {
    return (unsigned char)(c - '0') <= 9;
}

// Digits become their values, and all other characters something above 9.
TD_TEMPLATE uint64_t td_digits_load(const char *text) {
    uint64_t word;
    memcpy(&word, text, sizeof word);
    return word ^ TD_EACH_BYTE('0');
}

TD_TEMPLATE void td_digits_store(char *text, uint64_t digits) {
    digits |= TD_EACH_BYTE('0');
    memcpy(text, &digits, sizeof digits);
}

// Zero if all are digits. Otherwise its lowest bit is the top one of the first byte that is not.
TD_TEMPLATE uint64_t td_digits_stop(uint64_t word) {
    return ((word + TD_EACH_BYTE(0x7F - 9)) | word) & TD_EACH_BYTE(0x80);
}

// Each multiplication joins neighbours: digits into pairs, then fours, then all eight.
TD_TEMPLATE uint64_t td_digits_join(uint64_t digits) {
    const uint64_t pairs = (digits * (1 + (10 << 8)) >> 8) & 0x00FF00FF00FF00FF;
    const uint64_t fours = (pairs * (1 + (100 << 16)) >> 16) & 0x0000FFFF0000FFFF;
    return fours * (1 + (UINT64_C(10000) << 32)) >> 32;
}
