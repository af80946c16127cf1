#include "proto/literal.h"
#include "proto/numbers/print.h"

size_t td_literal_bound(td_dtype dtype, const struct td_shape *shape) {
    size_t bytes = td_print_bound(dtype);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (shape->dims[axis] == 0)
            bytes = 0;
        if (__builtin_add_overflow(bytes, 1, &bytes) ||
            __builtin_mul_overflow(bytes, shape->dims[axis], &bytes) ||
            __builtin_add_overflow(bytes, 2, &bytes))
            bytes = SIZE_MAX;
    }
    return bytes;
}

// Writes the array along `axis` whose elements start at `*next`, and a comma after it.
static char *write_array(char *out, const struct td_tensor *tensor, int axis, const char **next) {
    const size_t length = (size_t)tensor->shape.dims[axis];
    *out++ = '[';
    if (axis == tensor->shape.rank - 1) {
        out = td_print_elements(out, tensor->dtype, *next, length);
        *next += length * td_dtype_size(tensor->dtype);
    } else {
        for (size_t i = 0; i < length; i++)
            out = write_array(out, tensor, axis + 1, next);
    }
    out -= length > 0;
    *out++ = ']';
    *out++ = ',';
    return out;
}

void td_literal_write(struct td_buffer *out, const struct td_tensor *tensor) {
    size_t room;
    if (__builtin_add_overflow(td_literal_bound(tensor->dtype, &tensor->shape), TD_PRINT_SLACK,
                               &room))
        room = SIZE_MAX;
    char *start = td_buffer_reserve(out, room);
    if (!start)
        return;
    const char *next = tensor->data;
    const char *end = tensor->shape.rank == 0 ? td_print_elements(start, tensor->dtype, next, 1)
                                              : write_array(start, tensor, 0, &next);
    out->length += (size_t)(end - start) - 1;
}
