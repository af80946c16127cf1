#include "proto/npy_header.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORD_SIZE = 32 };

char td_npy_kind(td_dtype dtype) {
    if (td_dtype_is(dtype, TD_FLOATS))
        return dtype == TD_BFLOAT16 ? 0 : 'f';
    if (td_dtype_is(dtype, TD_INTEGERS))
        return td_dtype_is(dtype, TD_SIGNED) ? 'i' : 'u';
    return 'b';
}

static bool take(const char **at, const char *token) {
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at += strlen(token);
    *at += strspn(*at, " \t\r\n");
    return true;
}

static td_status refuse(const char *at, const char *expected, td_error *error) {
    return td_invalid(error, "npy header: expected %s at \"%.32s\"", expected, at);
}

static td_status take_string(const char **at, char word[WORD_SIZE], td_error *error) {
    const char *close = **at == '\'' || **at == '"' ? strchr(*at + 1, **at) : NULL;
    if (!close || close - *at > WORD_SIZE)
        return refuse(*at, "a short string", error);
    snprintf(word, WORD_SIZE, "%.*s", (int)(close - *at - 1), *at + 1);
    *at = close + 1;
    take(at, "");
    return TD_OK;
}

static td_status refuse_dtype(const char *descr, const char *name, td_error *error) {
    return td_invalid(error,
                      "npy dtype '%s' (%s) is not supported; expected float16, float32, float64, "
                      "int8 to int64, uint8 to uint64, or bool",
                      descr, name);
}

// Takes a 'descr' without its byte order.
static const char *unsupported_name(const char *code) {
    static const char *const names[][2] = {
        {"c8", "complex64"},  {"c16", "complex128"},
        {"c", "clongdouble"}, {"f1", "longdouble"},
        {"U", "str"},         {"S", "bytes"},
        {"O", "object"},      {"M", "datetime64"},
        {"m", "timedelta64"}, {"V2", "void, as NumPy saves bfloat16; send that as safetensors"},
        {"V", "void"},
    };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (take(&code, names[i][0]))
            return names[i][1];
    }
    return "unknown";
}

static td_status take_descr(const char **at, struct td_npy_header *header, td_error *error) {
    if (**at == '[')
        return refuse_dtype("[...]", "structured", error);
    char descr[WORD_SIZE];
    TD_TRY(take_string(at, descr, error));
    header->big_endian = *descr == '>';
    const char *code = descr + (strspn(descr, "<>|=") > 0);
    for (header->dtype = TD_FLOAT16; header->dtype < TD_DTYPE_END; header->dtype++) {
        const char known[] = {td_npy_kind(header->dtype),
                              (char)('0' + td_dtype_size(header->dtype)), 0};
        if (*known && strcmp(code, known) == 0)
            return TD_OK;
    }
    return refuse_dtype(descr, unsupported_name(code), error);
}

static td_status take_order(const char **at, struct td_npy_header *header, td_error *error) {
    header->fortran_order = take(at, "True");
    return header->fortran_order || take(at, "False") ? TD_OK : refuse(*at, "True or False", error);
}

static td_status take_shape(const char **at, struct td_npy_header *header, td_error *error) {
    if (!take(at, "("))
        return refuse(*at, "a tuple", error);
    while (!take(at, ")")) {
        char *end;
        errno = 0;
        const int64_t dim = strtoll(*at, &end, 10);
        if (!isdigit((unsigned char)**at) || errno)
            return refuse(*at, "a dimension in [0, 2^63)", error);
        TD_TRY(td_shape_append(&header->shape, &dim, 1, error));
        *at = end + (*end == 'L'); // as Python 2 wrote them
        take(at, "");
        if (!take(at, ",") && **at != ')')
            return refuse(*at, "',' or ')'", error);
    }
    return TD_OK;
}

static const struct {
    const char *key;
    td_status (*take)(const char **at, struct td_npy_header *header, td_error *error);
} fields[] = {{"descr", take_descr}, {"fortran_order", take_order}, {"shape", take_shape}};

enum { FIELD_COUNT = sizeof fields / sizeof *fields };

static td_status take_field(const char **at, bool seen[FIELD_COUNT], struct td_npy_header *header,
                            td_error *error) {
    char key[WORD_SIZE];
    TD_TRY(take_string(at, key, error));
    if (!take(at, ":"))
        return refuse(*at, "':'", error);
    for (int i = 0; i < FIELD_COUNT; i++) {
        if (strcmp(key, fields[i].key) == 0 && !seen[i]) {
            seen[i] = true;
            return fields[i].take(at, header, error);
        }
    }
    return td_invalid(error, "npy header: the key '%s' is unknown or repeated", key);
}

td_status td_npy_header_parse(const char *text, size_t length, struct td_npy_header *header,
                              td_error *error) {
    *header = (struct td_npy_header){0};
    bool seen[FIELD_COUNT] = {0};
    const char *at = text;
    take(&at, "");
    if (!take(&at, "{"))
        return refuse(at, "'{'", error);
    while (!take(&at, "}")) {
        TD_TRY(take_field(&at, seen, header, error));
        if (!take(&at, ",") && *at != '}')
            return refuse(at, "',' or '}'", error);
    }
    if (at != text + length)
        return refuse(at, "only spaces after the dict", error);
    for (int i = 0; i < FIELD_COUNT; i++) {
        if (!seen[i])
            return td_invalid(error, "npy header: '%s' is missing", fields[i].key);
    }
    return TD_OK;
}
