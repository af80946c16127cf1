// Shapes, whole or partly known.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/error.h"

enum { TD_MAX_RANK = 16, TD_UNKNOWN = -1 };

// Only in a list's element shape may the rank or a dimension be TD_UNKNOWN.
struct td_shape {
    int rank;
    int64_t dims[TD_MAX_RANK];
};

// The product of dims[first..end). The shape must be a tensor's, so that this cannot overflow.
int64_t td_shape_product(const struct td_shape *shape, int first, int end);

bool td_shape_equal(const struct td_shape *a, const struct td_shape *b);

// Fails past TD_MAX_RANK.
TD_MUST_CHECK td_status td_shape_append(struct td_shape *shape, const int64_t *dims, int64_t count,
                                        td_error *error);

// Whether `shape` is one of those that the partly known `pattern` allows.
bool td_shape_matches(const struct td_shape *pattern, const struct td_shape *shape);

// For messages: TD_SHAPE_TEXT(&shape) is a string such as "[3, 2]" until the end of the block.
#define TD_SHAPE_TEXT(shape) td_shape_format(shape, (char[TD_SHAPE_TEXT_SIZE]){0})
enum { TD_SHAPE_TEXT_SIZE = 22 * TD_MAX_RANK + 3 };
const char *td_shape_format(const struct td_shape *shape, char text[TD_SHAPE_TEXT_SIZE]);
