// A file is the magic, a major and a minor version byte, the header's length (16 bits in version 1,
// 32 in versions 2 and 3), the header, then the data.
#include "proto/npy.h"

#include <byteswap.h>
#include <inttypes.h>
#include <sys/param.h>

#include "core/memory.h"
#include "core/ops/strided.h"
#include "proto/npy_header.h"

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = sizeof MAGIC - 1, MAX_HEADER_BYTES = UINT16_MAX, DATA_ALIGNMENT = 64 };

struct td_npy_reader {
    enum { VERSION, LENGTH, HEADER, DATA } piece; // being filled
    size_t filled;
    unsigned char version[MAGIC_BYTES + 2];
    uint32_t header_bytes;
    char *header_text;
    struct td_npy_header header;
    struct td_tensor *tensor;
};

struct td_npy_reader *td_npy_reader_create(void) {
    return td_calloc(1, sizeof(struct td_npy_reader));
}

void td_npy_reader_destroy(struct td_npy_reader *reader) {
    if (!reader)
        return;
    td_free(reader->header_text);
    td_tensor_unref(reader->tensor);
    td_free(reader);
}

struct span {
    void *start;
    size_t bytes;
};

static struct span current_piece(struct td_npy_reader *reader) {
    switch (reader->piece) {
    case VERSION:
        return (struct span){reader->version, sizeof reader->version};
    case LENGTH:
        return (struct span){&reader->header_bytes, reader->version[MAGIC_BYTES] == 1 ? 2 : 4};
    case HEADER:
        return (struct span){reader->header_text, reader->header_bytes};
    default:
        return (struct span){reader->tensor->data, reader->tensor->bytes};
    }
}

static td_status check_version(const unsigned char *start, td_error *error) {
    if (memcmp(start, "PK", 2) == 0)
        return td_invalid(error, "this is a zip archive such as .npz; expected one .npy file");
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return td_invalid(error, "this is not a .npy file: it does not start with \\x93NUMPY");
    const int major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return td_invalid(error, "npy version %d.%d is not 1.0, 2.0 or 3.0", major, minor);
    return TD_OK;
}

// Acts on a piece that is whole, and makes room for the next.
static td_status end_piece(struct td_npy_reader *reader, td_error *error) {
    switch (reader->piece) {
    case VERSION:
        return check_version(reader->version, error);
    case LENGTH:
        if (reader->header_bytes > MAX_HEADER_BYTES)
            return td_invalid(error, "npy header of %" PRIu32 " bytes is above the limit of %d",
                              reader->header_bytes, MAX_HEADER_BYTES);
        reader->header_text = td_calloc(reader->header_bytes + 1, 1);
        return reader->header_text ? TD_OK : td_out_of_memory(error, reader->header_bytes);
    case HEADER:
        TD_TRY(
            td_npy_header_parse(reader->header_text, reader->header_bytes, &reader->header, error));
        return td_tensor_create(reader->header.dtype, &reader->header.shape, &reader->tensor,
                                error);
    default:
        return td_invalid(error, "npy file goes on after the %zu bytes of data that %s %s takes",
                          reader->tensor->bytes, td_dtype_name(reader->tensor->dtype),
                          TD_SHAPE_TEXT(&reader->tensor->shape));
    }
}

td_status td_npy_reader_feed(struct td_npy_reader *reader, const char *data, size_t length,
                             td_error *error) {
    while (length > 0) {
        const struct span piece = current_piece(reader);
        const size_t bytes = MIN(length, piece.bytes - reader->filled);
        memcpy((char *)piece.start + reader->filled, data, bytes);
        reader->filled += bytes;
        data += bytes;
        length -= bytes;
        if (reader->piece == DATA ? length > 0 : reader->filled == piece.bytes) {
            TD_TRY(end_piece(reader, error));
            reader->piece++;
            reader->filled = 0;
        }
    }
    return TD_OK;
}

static void swap_bytes(struct td_tensor *tensor) {
    const size_t size = td_dtype_size(tensor->dtype);
    const int64_t count = tensor->count;
    uint16_t *shorts = tensor->data;
    uint32_t *words = tensor->data;
    uint64_t *longs = tensor->data;
    for (int64_t i = 0; size == 2 && i < count; i++)
        shorts[i] = bswap_16(shorts[i]);
    for (int64_t i = 0; size == 4 && i < count; i++)
        words[i] = bswap_32(words[i]);
    for (int64_t i = 0; size == 8 && i < count; i++)
        longs[i] = bswap_64(longs[i]);
}

// Halves the longest axis until both sides of the copy fit in the first cache.
static void copy_in_tiles(char *to, const char *from, struct td_strided *box) {
    enum { TILE_ELEMENTS = 2048 };
    struct td_axis *longest = box->axes;
    int64_t elements = 1;
    for (struct td_axis *axis = box->axes; axis < box->axes + box->rank; axis++) {
        longest = axis->length >= longest->length ? axis : longest;
        elements *= axis->length;
    }
    if (elements <= TILE_ELEMENTS) {
        td_copy_strided(to, from, box);
        return;
    }
    const int64_t whole = longest->length, half = whole / 2;
    longest->length = half;
    copy_in_tiles(to, from, box);
    longest->length = whole - half;
    copy_in_tiles(to + half * longest->to_step, from + half * longest->from_step, box);
    longest->length = whole;
}

static td_status reorder(const struct td_tensor *columns, struct td_tensor **rows,
                         td_error *error) {
    const struct td_shape *shape = &columns->shape;
    const ptrdiff_t size = (ptrdiff_t)td_dtype_size(columns->dtype);
    TD_TRY(td_tensor_create(columns->dtype, shape, rows, error));
    struct td_strided box = {(size_t)size, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        box.axes[axis] = (struct td_axis){shape->dims[axis],
                                          size * td_shape_product(shape, axis + 1, shape->rank),
                                          size * td_shape_product(shape, 0, axis)};
    copy_in_tiles((*rows)->data, columns->data, &box);
    return TD_OK;
}

td_status td_npy_reader_finish(struct td_npy_reader *reader, struct td_tensor **tensor,
                               td_error *error) {
    struct td_tensor *read = reader->tensor;
    if (reader->piece != DATA)
        return td_invalid(error, "npy file ends before its header does");
    if (reader->filled < read->bytes)
        return td_invalid(error, "npy file ends after %zu bytes of data, but %s %s takes %zu",
                          reader->filled, td_dtype_name(read->dtype), TD_SHAPE_TEXT(&read->shape),
                          read->bytes);
    if (reader->header.big_endian)
        swap_bytes(read);
    td_tensor_normalize(read);
    if (reader->header.fortran_order && read->shape.rank > 1 && read->count > 0)
        return reorder(read, tensor, error);
    *tensor = td_tensor_ref(read);
    return TD_OK;
}

static void add_dict(struct td_buffer *out, td_dtype dtype, const struct td_shape *shape) {
    const size_t size = td_dtype_size(dtype);
    td_buffer_add_format(out, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                         size == 1 ? '|' : '<', td_npy_kind(dtype), size);
    for (int axis = 0; axis < shape->rank; axis++)
        td_buffer_add_format(out, "%s%" PRId64, axis ? ", " : "", shape->dims[axis]);
    td_buffer_add_text(out, shape->rank == 1 ? ",), }" : "), }");
}

td_status td_npy_write_header(struct td_buffer *out, td_dtype dtype, const struct td_shape *shape,
                              td_error *error) {
    if (!td_npy_kind(dtype))
        return td_invalid(error, "npy has no dtype for %s; ask for safetensors or JSON",
                          td_dtype_name(dtype));
    static const char prefix[MAGIC_BYTES + 4] = MAGIC "\1\0"; // the length is filled in last
    const size_t start = out->length, text_start = start + sizeof prefix;
    td_buffer_add(out, prefix, sizeof prefix);
    add_dict(out, dtype, shape);
    td_buffer_add_format(out, "%*s\n", (int)((start - out->length - 1) % DATA_ALIGNMENT), "");
    TD_TRY(td_buffer_check(out, error));
    const uint16_t length = (uint16_t)(out->length - text_start);
    memcpy(out->data + text_start - sizeof length, &length, sizeof length);
    return TD_OK;
}
