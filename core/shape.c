#include "core/shape.h"

#include <inttypes.h>
#include <stdio.h>

int64_t td_shape_product(const struct td_shape *shape, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++)
        product *= shape->dims[i];
    return product;
}

bool td_shape_equal(const struct td_shape *a, const struct td_shape *b) {
    bool equal = a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++)
        equal = a->dims[i] == b->dims[i];
    return equal;
}

td_status td_shape_append(struct td_shape *shape, const int64_t *dims, int64_t count,
                          td_error *error) {
    if (count > TD_MAX_RANK - shape->rank)
        return td_invalid(error, "rank %" PRId64 " is above the limit of %d", shape->rank + count,
                          TD_MAX_RANK);
    for (int64_t i = 0; i < count; i++)
        shape->dims[shape->rank++] = dims[i];
    return TD_OK;
}

bool td_shape_matches(const struct td_shape *pattern, const struct td_shape *shape) {
    bool matches = pattern->rank == TD_UNKNOWN || pattern->rank == shape->rank;
    for (int i = 0; matches && i < pattern->rank; i++)
        matches = pattern->dims[i] == TD_UNKNOWN || pattern->dims[i] == shape->dims[i];
    return matches;
}

const char *td_shape_format(const struct td_shape *shape, char text[TD_SHAPE_TEXT_SIZE]) {
    if (shape->rank == TD_UNKNOWN)
        return "-1";
    int length = sprintf(text, "[");
    for (int i = 0; i < shape->rank; i++)
        length += sprintf(text + length, "%s%" PRId64, i ? ", " : "", shape->dims[i]);
    sprintf(text + length, "]");
    return text;
}
