#include "core/tensor.h"

#include <inttypes.h>
#include <string.h>

#include "core/memory.h"

td_status td_tensor_measure(td_dtype dtype, const struct td_shape *shape, size_t *bytes,
                            td_error *error) {
    int64_t product = (int64_t)td_dtype_size(dtype);
    bool empty = false;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] < 0)
            return td_invalid(error, "shape %s has a negative dimension", TD_SHAPE_TEXT(shape));
        if (shape->dims[i] == 0)
            empty = true;
        else if (__builtin_mul_overflow(product, shape->dims[i], &product))
            return td_invalid(error, "shape %s of %s takes 2^63 bytes or more",
                              TD_SHAPE_TEXT(shape), td_dtype_name(dtype));
    }
    *bytes = empty ? 0 : (size_t)product;
    return TD_OK;
}

td_status td_tensor_create(td_dtype dtype, const struct td_shape *shape, struct td_tensor **tensor,
                           td_error *error) {
    size_t bytes;
    TD_TRY(td_tensor_measure(dtype, shape, &bytes, error));
    struct td_tensor *created = td_alloc(sizeof *created + TD_CACHE_LINE + bytes);
    if (!created)
        return td_out_of_memory(error, bytes);
    char *after = (char *)(created + 1);
    *created = (struct td_tensor){
        .references = 1,
        .dtype = dtype,
        .shape = *shape,
        .count = td_shape_product(shape, 0, shape->rank),
        .bytes = bytes,
        .data = after + -(uintptr_t)after % TD_CACHE_LINE,
    };
    *tensor = created;
    return TD_OK;
}

td_status td_tensor_copy(const struct td_tensor *source, struct td_tensor **copy, td_error *error) {
    TD_TRY(td_tensor_create(source->dtype, &source->shape, copy, error));
    memcpy((*copy)->data, source->data, source->bytes);
    return TD_OK;
}

td_status td_tensor_split(const struct td_tensor *source, size_t first, size_t count,
                          struct td_tensor **rows, td_error *error) {
    struct td_tensor row = {
        .references = 1,
        .dtype = source->dtype,
        .shape = {source->shape.rank - 1},
        .count = source->count / source->shape.dims[0],
        .bytes = source->bytes / (size_t)source->shape.dims[0],
    };
    memcpy(row.shape.dims, source->shape.dims + 1, (size_t)row.shape.rank * sizeof(int64_t));
    const struct td_shape room = {1, {(int64_t)(count * (sizeof row + row.bytes))}};
    TD_TRY(td_tensor_create(TD_UINT8, &room, &row.block, error));
    row.block->references = count;
    *rows = row.block->data;
    row.data = memcpy(*rows + count, (char *)source->data + first * row.bytes, count * row.bytes);
    for (size_t i = 0; i < count; i++, row.data = (char *)row.data + row.bytes)
        (*rows)[i] = row;
    return TD_OK;
}

struct td_tensor *td_tensor_ref(struct td_tensor *tensor) {
    if (tensor)
        atomic_fetch_add_explicit(&tensor->references, 1, memory_order_relaxed);
    return tensor;
}

void td_tensor_unref(struct td_tensor *tensor) {
    if (!tensor || atomic_fetch_sub(&tensor->references, 1) > 1)
        return;
    if (tensor->block)
        td_tensor_unref(tensor->block);
    else
        td_free(tensor);
}

void td_tensor_normalize(struct td_tensor *tensor) {
    uint8_t *flags = tensor->data;
    const size_t count = tensor->dtype == TD_BOOL ? tensor->bytes : 0;
    for (size_t i = 0; i < count; i++)
        flags[i] = flags[i] != 0;
}

td_status td_shard_init(struct td_shard *shard, int64_t index, int64_t count,
                        const struct td_shape *whole, const struct td_shape *shape,
                        td_error *error) {
    size_t bytes;
    TD_TRY(td_tensor_measure(TD_INT8, whole, &bytes, error));
    if (whole->rank < 1)
        return td_invalid(error, "shard.shape is [], but only a table with rows can be sharded");
    if (index < 0 || index >= count)
        return td_invalid(error, "shard.index = %" PRId64 " is not in [0, %" PRId64 ")", index,
                          count);
    struct td_shape part = *whole;
    part.dims[0] = whole->dims[0] / count + (index < whole->dims[0] % count);
    if (!td_shape_equal(&part, shape))
        return td_invalid(error, "shape is %s, but shard %" PRId64 " of %" PRId64 " of %s is %s",
                          TD_SHAPE_TEXT(shape), index, count, TD_SHAPE_TEXT(whole),
                          TD_SHAPE_TEXT(&part));
    *shard = (struct td_shard){index, count, whole->dims[0]};
    return TD_OK;
}

td_status td_shard_check(struct td_shard shard, const struct td_shape *shape, td_error *error) {
    struct td_shape whole = *shape;
    whole.dims[0] = shard.rows;
    return td_shard_init(&shard, shard.index, shard.count, &whole, shape, error);
}
