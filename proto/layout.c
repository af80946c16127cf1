#include "proto/layout.h"

#include <inttypes.h>
#include <stdio.h>

const struct td_layout td_layout_whole = {0};

static bool is_same_shard(const struct td_layout *layout, struct td_shard shard) {
    if (layout->shard_count <= 1 && shard.count <= 1)
        return true;
    return layout->shard_index == shard.index && layout->shard_count == shard.count;
}

static struct td_shape table_shape(const struct td_tensor *tensor) {
    struct td_shape shape = tensor->shape;
    if (tensor->shard.count > 0)
        shape.dims[0] = tensor->shard.rows;
    return shape;
}

static td_status refuse_unrouted(const char *name, const struct td_tensor *tensor,
                                 td_error *error) {
    const int64_t index = tensor->shard.index, count = tensor->shard.count;
    const struct td_shape table = table_shape(tensor);
    return td_fail(error, TD_LAYOUT_MISMATCH,
                   "\"%s\" is only shard %" PRId64 " of %" PRId64 " of a table of shape %s, whose "
                   "row r is row r / %" PRId64 " of shard r %% %" PRId64 ". Give tensord.connect "
                   "all of its servers. To mean this shard's own rows, put the reply to GET "
                   "?return=none in place of the name, or add ?shard=%" PRId64 "/%" PRId64
                   " to a GET",
                   name, index, count, TD_SHAPE_TEXT(&table), count, count, index, count);
}

enum { SHARD_TEXT_SIZE = 64 };

static const char *format_shard(int64_t index, int64_t count, char text[SHARD_TEXT_SIZE]) {
    if (count <= 1)
        return "a whole variable";
    (void)snprintf(text, SHARD_TEXT_SIZE, "shard %" PRId64 " of %" PRId64, index, count);
    return text;
}

static td_status refuse(const char *name, const char *field, const char *found,
                        const char *expected, td_error *error) {
    return td_fail(error, TD_LAYOUT_MISMATCH,
                   "\"%s\" %s %s, but the request is for %s. GET it with ?return=none to see what "
                   "it is now",
                   name, field, found, expected);
}

td_status td_layout_check(const struct td_layout *layout, const char *name, struct td_value value,
                          td_error *error) {
    const struct td_tensor *tensor = value.tensor;
    if (!tensor) {
        const bool means_tensor =
            layout->dtype || layout->shape || layout->table_shape || layout->shard_count > 1;
        return means_tensor ? refuse(name, "is", "a list", "a tensor", error) : TD_OK;
    }
    if (!is_same_shard(layout, tensor->shard)) {
        if (layout->shard_count <= 1)
            return refuse_unrouted(name, tensor, error);
        char found[SHARD_TEXT_SIZE], expected[SHARD_TEXT_SIZE];
        return refuse(name, "is", format_shard(tensor->shard.index, tensor->shard.count, found),
                      format_shard(layout->shard_index, layout->shard_count, expected), error);
    }
    if (layout->dtype && layout->dtype != tensor->dtype)
        return refuse(name, "has dtype", td_dtype_name(tensor->dtype), td_dtype_name(layout->dtype),
                      error);
    if (layout->table_shape) {
        const struct td_shape table = table_shape(tensor);
        if (!td_shape_equal(layout->table_shape, &table))
            return refuse(name, "is part of a table of shape", TD_SHAPE_TEXT(&table),
                          TD_SHAPE_TEXT(layout->table_shape), error);
    }
    if (layout->shape && !td_shape_equal(layout->shape, &tensor->shape))
        return refuse(name, "has shape", TD_SHAPE_TEXT(&tensor->shape),
                      TD_SHAPE_TEXT(layout->shape), error);
    return TD_OK;
}
