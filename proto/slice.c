#include "proto/slice.h"

#include "core/ops/table.h"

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

td_status td_slice_call(const char *text, const char *name, struct td_call *call,
                        struct td_arena *arena, td_error *error) {
    struct td_slice_terms terms;
    TD_TRY(td_slice_parse(text, &terms, error));
    const struct {
        const char *name;
        const int64_t *numbers;
        bool scalar;
    } arguments[] = {
        {"begin", terms.begin, false},
        {"end", terms.end, false},
        {"strides", terms.strides, false},
        {"begin_mask", &terms.begin_mask, true},
        {"end_mask", &terms.end_mask, true},
        {"ellipsis_mask", &terms.ellipsis_mask, true},
        {"new_axis_mask", &terms.new_axis_mask, true},
        {"shrink_axis_mask", &terms.shrink_axis_mask, true},
    };
    TD_TRY(td_call_init(call, td_op_find("StridedSlice"), arena, error));
    call->operands[0].name = name;
    for (size_t i = 0; i < sizeof arguments / sizeof *arguments; i++)
        TD_TRY(td_operand_set_integers(td_call_operand(call, arguments[i].name),
                                       arguments[i].numbers, terms.count, arguments[i].scalar,
                                       error));
    return TD_OK;
}
