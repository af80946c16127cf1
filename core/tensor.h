// Dense, row-major, reference-counted tensors.
#pragma once

#include <stdatomic.h>

#include "core/dtype.h"
#include "core/shape.h"

enum { TD_CACHE_LINE = 64 };

// Marks a tensor as rows index, index + count, ... of a table with `rows` rows.
struct td_shard {
    int64_t index;
    int64_t count; // 0 if the tensor is no shard
    int64_t rows;
};

struct td_tensor {
    atomic_size_t references;
    struct td_tensor *block; // or NULL; the tensor in whose data this one lies, with a reference
    td_dtype dtype;
    struct td_shape shape;
    struct td_shard shard;
    int64_t count; // of elements
    size_t bytes;
    void *data; // starts on a cache line, unless the tensor is in a block
};

// The size of such a tensor. Fails on a negative dimension, or if the product of the dimensions
// other than 0 overflows.
TD_MUST_CHECK td_status td_tensor_measure(td_dtype dtype, const struct td_shape *shape,
                                          size_t *bytes, td_error *error);

// The new tensor's data is not initialised.
TD_MUST_CHECK td_status td_tensor_create(td_dtype dtype, const struct td_shape *shape,
                                         struct td_tensor **tensor, td_error *error);

TD_MUST_CHECK td_status td_tensor_copy(const struct td_tensor *source, struct td_tensor **copy,
                                       td_error *error);

// Copies `count` rows of `source`, at least one, into an array of tensors. They share one
// allocation, which is freed with the last of them.
TD_MUST_CHECK td_status td_tensor_split(const struct td_tensor *source, size_t first, size_t count,
                                        struct td_tensor **rows, td_error *error);

struct td_tensor *td_tensor_ref(struct td_tensor *tensor); // passes NULL through
void td_tensor_unref(struct td_tensor *tensor);

// Makes each byte of a bool tensor 0 or 1, as files do not promise. Others are left alone.
void td_tensor_normalize(struct td_tensor *tensor);

// Makes `shard` number `index` of `count` of a table of shape `whole`, if `shape` is that shard's.
TD_MUST_CHECK td_status td_shard_init(struct td_shard *shard, int64_t index, int64_t count,
                                      const struct td_shape *whole, const struct td_shape *shape,
                                      td_error *error);

// The same check, of a mark that was read back.
TD_MUST_CHECK td_status td_shard_check(struct td_shard shard, const struct td_shape *shape,
                                       td_error *error);
