// Padded JSON text to elements.
#pragma once

#include "core/dtype.h"
#include "proto/numbers/digits.h"

enum td_parse_fault { TD_PARSE_OK, TD_PARSE_MALFORMED, TD_PARSE_RANGE };

struct td_parsed {
    const char *at; // after the last element and any space, or at the faulty one
    size_t count;
    enum td_parse_fault fault;
};

// Reads from 1 to `limit` elements, for as long as commas join them. Each must be followed by
// space, a comma, a closing bracket or brace, or a NUL.
struct td_parsed td_parse_elements(const char *text, td_dtype dtype, void *elements, size_t limit);

TD_TEMPLATE bool td_is_space(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

TD_TEMPLATE bool td_ends_element(char c) {
    return c == ',' || c == ']' || c == '}' || c == '\0' || td_is_space(c);
}

TD_TEMPLATE const char *td_skip_space(const char *at) {
    while (TD_RARELY(*at <= ' ') && td_is_space(*at))
        at++;
    return at;
}
