// JSON's number grammar. How many digits a number has is as good as random, so they are counted
// and joined a word at a time, without branching on it.
#pragma once

#include "proto/numbers/digits.h"

enum { TD_MAX_WHOLE_DIGITS = 19, TD_MAX_FRACTION_DIGITS = 24 };

// (whole + fraction / 10^16 + tail / 10^24) * 10^exponent
struct td_decimal {
    const char *text; // after the sign
    bool negative;
    bool overlong; // it has too many digits for the fields below
    uint64_t whole;
    uint64_t fraction;
    uint64_t tail; // digits, not yet joined
    int64_t exponent;
};

TD_INLINE const char *td_scan_past_digits(const char *at) {
    while (td_is_digit(*at))
        at++;
    return at;
}

// Each of these takes the start of its part, and gives the end, or NULL if it is malformed.

TD_INLINE const char *td_scan_whole(const char *at, struct td_decimal *decimal) {
    static const uint32_t tens[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000};
    const char *first = at;
    uint64_t word = td_digits_load(at);
    for (; !td_digits_stop(word); word = td_digits_load(at += 8))
        decimal->whole = decimal->whole * TD_1E8 + td_digits_join(word);
    const unsigned count = (unsigned)__builtin_ctzll(td_digits_stop(word)) / 8;
    decimal->whole = decimal->whole * tens[count] + td_digits_join(word << 8 << (56 - 8 * count));
    at += count;
    decimal->overlong = at - first > TD_MAX_WHOLE_DIGITS;
    const bool leading_zero = (*first == '0') & (at - first > 1);
    return TD_RARELY(at == first || leading_zero) ? NULL : at;
}

// All ones in the bytes before the first that is not a digit, and in the low bits of that one.
TD_INLINE uint64_t td_scan_run(uint64_t word) {
    const uint64_t stop = td_digits_stop(word);
    return (stop - 1) & ~stop;
}

TD_INLINE const char *td_scan_fraction(const char *at, struct td_decimal *decimal) {
    uint64_t words[3], running = UINT64_MAX, tally = 0;
    for (int i = 0; i < 3; i++) {
        words[i] = td_digits_load(at + 8 * i);
        const uint64_t run = td_scan_run(words[i]) & running;
        const uint64_t ones = run >> 7 & TD_EACH_BYTE(1);
        words[i] &= ones * 15;
        tally += ones;
        running = (uint64_t)((int64_t)run >> 63);
    }
    decimal->fraction = td_digits_join(words[0]) * TD_1E8 + td_digits_join(words[1]);
    decimal->tail = words[2];
    const uint64_t count = tally * TD_EACH_BYTE(1) >> 56;
    if (TD_RARELY(running && td_is_digit(at[count]))) {
        decimal->overlong = true;
        return td_scan_past_digits(at + count);
    }
    return TD_RARELY(count == 0) ? NULL : at + count;
}

// Stops growing once no text could have enough digits to make up for it.
TD_INLINE const char *td_scan_exponent(const char *at, struct td_decimal *decimal) {
    const bool negative = *at == '-';
    at += negative | (*at == '+');
    const char *first = at;
    int64_t size = 0;
    for (; td_is_digit(*at); at++)
        size = size >> 56 ? size : size * 10 + (*at - '0');
    decimal->exponent = negative ? -size : size;
    return at == first ? NULL : at;
}

TD_INLINE const char *td_scan_decimal(const char *at, struct td_decimal *decimal) {
    const bool negative = *at == '-';
    at += negative;
    *decimal = (struct td_decimal){.text = at, .negative = negative};
    if (at[1] == '.' && td_is_digit(*at))
        decimal->whole = (uint64_t)(*at++ - '0');
    else
        at = td_scan_whole(at, decimal);
    if (at && *at == '.')
        at = td_scan_fraction(at + 1, decimal);
    if (at && (*at | 0x20) == 'e')
        at = td_scan_exponent(at + 1, decimal);
    return at;
}
