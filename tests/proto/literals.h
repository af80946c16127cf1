// Literals to and from C strings, for the codec's suites.
#pragma once

#include "core/memory.h"
#include "proto/literal.h"
#include "support/suite.h"

// A padded copy of exactly the promised size, so that sanitizers see any read beyond it.
static inline struct td_literal literal_create(const char *text) {
    const size_t length = strlen(text);
    char *copy = td_calloc(length + TD_TEXT_PADDING, 1);
    memcpy(copy, text, length + 1);
    return (struct td_literal){copy, length, copy};
}

static inline void literal_destroy(struct td_literal literal) {
    td_free((char *)literal.document);
}

static inline td_status read_text(const char *text, td_dtype dtype, const struct td_shape *shape,
                                  struct td_tensor **tensor) {
    const struct td_literal literal = literal_create(text);
    const td_status status = td_literal_read(&literal, "x", dtype, shape, tensor, &error);
    literal_destroy(literal);
    return status;
}

// The text is padded, and its NUL is not counted.
static inline struct td_buffer write_text(const struct td_tensor *tensor) {
    struct td_buffer text = {0};
    td_literal_write(&text, tensor);
    ck_assert_uint_le(text.length, td_literal_bound(tensor->dtype, &tensor->shape));
    td_buffer_add(&text, (char[TD_TEXT_PADDING]){0}, TD_TEXT_PADDING);
    text.length -= TD_TEXT_PADDING;
    return text;
}
