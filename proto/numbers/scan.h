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

TD_TEMPLATE const char *td_scan_past_digits(const char *at) {
    while (td_is_digit(*at))
        at++;
    return at;
}

// This and the other parts' scanners give the part's end, or NULL if it is malformed.
TD_TEMPLATE const char *td_scan_whole(const char *at, struct td_decimal *decimal) {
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

// The length of a run of digits, up to 24.
TD_TEMPLATE unsigned td_scan_count(const char *at) {
    const uint64_t gather = 0x0002040810204081; // brings each byte's top bit into the top byte
    uint64_t stops = 0;
    for (int i = 0; i < 3; i++)
        stops |= td_digits_stop(td_digits_load(at + 8 * i)) * gather >> 56 << 8 * i;
    return (unsigned)__builtin_ctzll(stops | 1 << TD_MAX_FRACTION_DIGITS);
}

// Word `index` of `count` digits, with zeros after them.
TD_TEMPLATE uint64_t td_scan_word(const char *at, unsigned count, int index) {
    static const uint64_t masks[6] = {TD_EACH_BYTE(15), TD_EACH_BYTE(15), TD_EACH_BYTE(15)};
    uint64_t word, mask;
    memcpy(&word, at + 8 * index, sizeof word);
    memcpy(&mask, (const char *)&masks[3 + index] - count, sizeof mask);
    return word & mask;
}

TD_TEMPLATE const char *td_scan_fraction(const char *at, struct td_decimal *decimal) {
    const unsigned count = td_scan_count(at);
    decimal->fraction = td_digits_join(td_scan_word(at, count, 0)) * TD_1E8 +
                        td_digits_join(td_scan_word(at, count, 1));
    decimal->tail = td_scan_word(at, count, 2);
    if (TD_RARELY(count == TD_MAX_FRACTION_DIGITS && td_is_digit(at[count]))) {
        decimal->overlong = true;
        return td_scan_past_digits(at + count);
    }
    return TD_RARELY(count == 0) ? NULL : at + count;
}

// Stops growing once no text could have enough digits to make up for it.
TD_TEMPLATE const char *td_scan_exponent(const char *at, struct td_decimal *decimal) {
    const bool negative = *at == '-';
    at += negative | (*at == '+');
    const char *first = at;
    int64_t size = 0;
    for (; td_is_digit(*at); at++)
        size = size >> 56 ? size : size * 10 + (*at - '0');
    decimal->exponent = negative ? -size : size;
    return at == first ? NULL : at;
}

TD_TEMPLATE const char *td_scan_decimal(const char *at, struct td_decimal *decimal) {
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
