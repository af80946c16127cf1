#include "proto/slice.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static void skip_space(const char **at) {
    *at += strspn(*at, " \t");
}

static bool take(const char **at, const char *token) {
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at += strlen(token);
    skip_space(at);
    return true;
}

// A number past int64 is past the end of any axis too, so it saturates, as it does in Python.
static bool take_integer(const char **at, int64_t *number) {
    if (!isdigit((unsigned char)(*at)[**at == '-' || **at == '+']))
        return false;
    char *end;
    const int64_t value = strtoll(*at, &end, 10);
    *number = value == INT64_MIN ? -INT64_MAX : value;
    *at = end;
    skip_space(at);
    return true;
}

// One of the three parts of start:stop:step. None is the same as leaving it out.
static bool take_part(const char **at, int64_t *number) {
    return !take(at, "None") && take_integer(at, number);
}

static bool take_term(const char **at, struct td_slice_terms *terms) {
    const int i = terms->count++;
    const int64_t bit = INT64_C(1) << i;
    terms->strides[i] = 1;
    if (take(at, "...") || take(at, "Ellipsis")) {
        terms->ellipsis_mask |= bit;
        return true;
    }
    const bool is_none = take(at, "None") || take(at, "newaxis") || take(at, "np.newaxis");
    const bool has_begin = !is_none && take_integer(at, &terms->begin[i]);
    if (take(at, ":")) {
        terms->begin_mask |= has_begin ? 0 : bit;
        terms->end_mask |= take_part(at, &terms->end[i]) ? 0 : bit;
        if (take(at, ":"))
            take_part(at, &terms->strides[i]);
        return true;
    }
    terms->new_axis_mask |= is_none ? bit : 0;
    terms->shrink_axis_mask |= has_begin ? bit : 0;
    terms->end[i] = terms->begin[i] + (has_begin && terms->begin[i] < INT64_MAX);
    return is_none || has_begin;
}

static td_status refuse(const char *at, const char *expected, td_error *error) {
    if (!*at)
        return td_invalid(error, "expected %s at the end", expected);
    return td_invalid(error, "expected %s at \"%.32s\"", expected, at);
}

static td_status parse_terms(const char *at, struct td_slice_terms *terms, td_error *error) {
    skip_space(&at);
    const bool bracketed = take(&at, "[");
    const bool is_empty_tuple = take(&at, "()");
    while (!is_empty_tuple && *at && *at != ']') {
        if (terms->count == TD_MAX_SLICE_TERMS)
            return td_invalid(error, "expected at most %d terms", TD_MAX_SLICE_TERMS);
        if (!take_term(&at, terms))
            return refuse(at, "an integer, start:stop:step, None or ...", error);
        if (terms->strides[terms->count - 1] == 0)
            return td_invalid(error, "a step cannot be 0");
        if (!take(&at, ","))
            break;
    }
    if (bracketed && !take(&at, "]"))
        return refuse(at, "',' or ']'", error);
    if (*at)
        return refuse(at, bracketed || is_empty_tuple ? "nothing more" : "','", error);
    if (terms->ellipsis_mask & (terms->ellipsis_mask - 1))
        return td_invalid(error, "expected at most one ellipsis");
    return TD_OK;
}

td_status td_slice_parse(const char *text, struct td_slice_terms *terms, td_error *error) {
    *terms = (struct td_slice_terms){0};
    const td_status status = parse_terms(text, terms, error);
    if (status != TD_OK)
        td_error_prefix(error, "slice \"%.128s\": ", text);
    return status;
}
