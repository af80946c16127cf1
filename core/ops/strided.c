#include "core/ops/strided.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { SHORT_AXIS = 12, TILE_BYTES = 16 << 10 };

// Describes the same copy with the fewest axes and the longest elements, going up the target.
// Returns false if it copies nothing.
static bool simplify(const struct td_strided *given, struct td_strided *simple) {
    *simple = (struct td_strided){given->bytes, given->to_offset, given->from_offset};
    for (int i = 0; i < given->rank; i++) {
        if (given->axes[i].length == 0)
            return false;
    }
    for (int i = 0; i < given->rank; i++) {
        struct td_axis axis = given->axes[i];
        if (axis.length == 1)
            continue;
        if (axis.to_step < 0) {
            simple->to_offset += (axis.length - 1) * axis.to_step;
            simple->from_offset += (axis.length - 1) * axis.from_step;
            axis = (struct td_axis){axis.length, -axis.to_step, -axis.from_step};
        }
        const struct td_axis *outer = simple->rank ? &simple->axes[simple->rank - 1] : NULL;
        if (outer && outer->to_step == axis.length * axis.to_step &&
            outer->from_step == axis.length * axis.from_step)
            axis.length *= simple->axes[--simple->rank].length;
        simple->axes[simple->rank++] = axis;
    }
    const struct td_axis *inner = simple->rank ? &simple->axes[simple->rank - 1] : NULL;
    if (inner && inner->to_step == (ptrdiff_t)simple->bytes && inner->from_step == inner->to_step)
        simple->bytes *= (size_t)simple->axes[--simple->rank].length;
    return true;
}

static void copy_axes(char *to, const char *from, const struct td_axis *axes, int rank,
                      size_t bytes);

// How many steps along `axis` stay in the first-level cache.
static int64_t tile_length(struct td_axis axis) {
    return TILE_BYTES / (axis.to_step + labs(axis.from_step));
}

// Starting on a short row costs more than copying it. So go down the columns, a tile at a time.
static void copy_by_columns(char *to, const char *from, const struct td_axis *axes, int rank,
                            size_t bytes) {
    struct td_axis turned[TD_MAX_RANK];
    memcpy(turned, axes + 1, (size_t)(rank - 1) * sizeof *axes);
    turned[rank - 1] = axes[0];
    const int64_t tile = tile_length(axes[0]);
    for (int64_t done = 0; done < axes[0].length; done += tile) {
        turned[rank - 1].length = MIN(tile, axes[0].length - done);
        copy_axes(to + done * axes[0].to_step, from + done * axes[0].from_step, turned, rank,
                  bytes);
    }
}

static void copy_axes(char *to, const char *from, const struct td_axis *axes, int rank,
                      size_t bytes) {
    const int64_t inner = axes[rank - 1].length;
    if (inner < SHORT_AXIS && MIN(axes[0].length, tile_length(axes[0])) > 2 * inner) {
        copy_by_columns(to, from, axes, rank, bytes);
    } else if (rank <= 2) {
        const struct td_axis outer = rank == 2 ? axes[0] : (struct td_axis){1};
        td_kernels()->copy_grid((struct td_grid){to, from, bytes, axes[rank - 1], outer});
    } else {
        for (int64_t i = 0; i < axes[0].length; i++)
            copy_axes(to + i * axes[0].to_step, from + i * axes[0].from_step, axes + 1, rank - 1,
                      bytes);
    }
}

void td_copy_strided(void *to, const void *from, const struct td_strided *strided) {
    struct td_strided simple;
    if (!simplify(strided, &simple))
        return;
    char *target = (char *)to + simple.to_offset;
    const char *source = (const char *)from + simple.from_offset;
    if (simple.rank == 0)
        memcpy(target, source, simple.bytes);
    else
        copy_axes(target, source, simple.axes, simple.rank, simple.bytes);
}

static void touch_axes(const struct td_strided *strided, int axis, ptrdiff_t offset,
                       td_range_visitor *visit, void *context) {
    if (axis == strided->rank) {
        visit(context, (size_t)offset, strided->bytes);
        return;
    }
    for (int64_t i = 0; i < strided->axes[axis].length; i++)
        touch_axes(strided, axis + 1, offset + i * strided->axes[axis].to_step, visit, context);
}

void td_touch_strided(const struct td_strided *strided, td_range_visitor *visit, void *context) {
    struct td_strided simple;
    if (!simplify(strided, &simple))
        return;
    for (; simple.rank > 0; simple.rank--) {
        const struct td_axis *inner = &simple.axes[simple.rank - 1];
        if ((size_t)inner->to_step >= simple.bytes + TD_CACHE_LINE)
            break;
        simple.bytes += (size_t)((inner->length - 1) * inner->to_step);
    }
    touch_axes(&simple, 0, simple.to_offset, visit, context);
}

void td_fill(void *to, size_t bytes, const struct td_tensor *scalar) {
    const char *value = scalar ? scalar->data : "";
    const size_t size = scalar ? scalar->bytes : 1;
    if (memcmp(value, value + 1, size - 1) == 0)
        memset(to, *value, bytes);
    else
        copy_axes(to, value, &(struct td_axis){(int64_t)(bytes / size), (ptrdiff_t)size, 0}, 1,
                  size);
}
