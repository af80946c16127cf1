// What can be told of a literal without reading it.
#include "proto/literal.h"

#include "proto/numbers/parse.h"

static const char *find(const char *text, const char *end, char wanted) {
    const char *found = memchr(text, wanted, (size_t)(end - text));
    return found ? found : end;
}

static const char *skip_array(const char *text, const char *end) {
    for (size_t depth = 0;;) {
        const char *close = find(text, end, ']');
        if (close == end)
            return end;
        while ((text = find(text, close, '[') + 1) <= close)
            depth++;
        if (--depth == 0)
            return text;
    }
}

const char *td_literal_skip(const char *text, const char *end) {
    if (text == end || *text == '[')
        return skip_array(text, end);
    if (*text == '"') {
        const char *close = find(text + 1, end, '"');
        return close + (close < end);
    }
    while (text < end && !td_ends_element(*text))
        text++;
    return text;
}

// JSON has no leading zeros, so of two integers the longer is the larger.
static bool fits_int32(const char *digits, size_t count, bool negative) {
    const char *limit = negative ? "2147483648" : "2147483647";
    return count < strlen(limit) || (count == strlen(limit) && memcmp(digits, limit, count) <= 0);
}

td_dtype td_literal_infer(const struct td_literal *literal) {
    const char *at = literal->text, *end = at + literal->length;
    while (at < end && (*at == '[' || td_is_space(*at)))
        at++;
    if (at == end || *at == ']')
        return TD_FLOAT32;
    if (*at == 't' || *at == 'f')
        return TD_BOOL;
    td_dtype dtype = TD_INT32;
    for (; at < end; at++) {
        const bool negative = *at == '-';
        const char *digits = at += negative;
        while (td_is_digit(*at))
            at++;
        if (!fits_int32(digits, (size_t)(at - digits), negative))
            dtype = TD_INT64;
        const bool has_exponent = at > digits && (*at == 'e' || *at == 'E');
        if (*at == '.' || has_exponent || *at == 'N' || *at == 'I')
            return TD_FLOAT32;
    }
    return dtype;
}

struct td_position td_literal_locate(const char *document, const char *at) {
    struct td_position position = {1, 1};
    for (; document < at; document++) {
        if (*document == '\n')
            position = (struct td_position){position.line + 1, 1};
        else if ((*document & 0xC0) != 0x80)
            position.column++;
    }
    return position;
}
