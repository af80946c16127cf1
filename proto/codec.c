#include "proto/codec.h"

#include <inttypes.h>
#include <sys/param.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words and data are copied as they are");

enum { ABSENT, TENSOR, LIST };
enum { NUMBER_BYTES = 10, PREAMBLE_BYTES = NUMBER_BYTES * (TD_MAX_RANK + 8) };

// A buffer on the stack, large enough for all that comes before a value's data.
#define PREAMBLE ((struct td_buffer){.data = (char[PREAMBLE_BYTES]){0}, .capacity = PREAMBLE_BYTES})

void td_pack_number(struct td_buffer *buffer, uint64_t number) {
    uint8_t *room = (uint8_t *)td_buffer_reserve(buffer, NUMBER_BYTES);
    if (!room)
        return;
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        room[length++] = (uint8_t)(number | 0x80);
    room[length++] = (uint8_t)number;
    buffer->length += length;
}

void td_pack_signed(struct td_buffer *buffer, int64_t number) {
    const uint64_t doubled = (uint64_t)number << 1;
    td_pack_number(buffer, number < 0 ? ~doubled : doubled);
}

void td_pack_word(struct td_buffer *buffer, uint64_t word) {
    td_buffer_add(buffer, &word, sizeof word);
}

void td_pack_text(struct td_buffer *buffer, const char *text) {
    const size_t length = text ? strlen(text) : 0;
    td_pack_number(buffer, length);
    td_buffer_add(buffer, text, length);
}

void td_pack_shape(struct td_buffer *buffer, const struct td_shape *shape) {
    td_pack_signed(buffer, shape->rank);
    for (int i = 0; i < shape->rank; i++)
        td_pack_signed(buffer, shape->dims[i]);
}

void td_pack_shard(struct td_buffer *buffer, const struct td_shard *shard) {
    td_pack_number(buffer, (uint64_t)shard->count);
    if (shard->count > 0) {
        td_pack_number(buffer, (uint64_t)shard->index);
        td_pack_number(buffer, (uint64_t)shard->rows);
    }
}

static void drain(struct td_sink *sink, struct td_buffer *preamble) {
    sink->write(sink, preamble->data, preamble->length);
    preamble->length = 0;
}

void td_sink_number(struct td_sink *sink, uint64_t number) {
    struct td_buffer preamble = PREAMBLE;
    td_pack_number(&preamble, number);
    drain(sink, &preamble);
}

static void sink_tensor(struct td_sink *sink, struct td_buffer *preamble,
                        const struct td_tensor *tensor) {
    td_pack_shape(preamble, &tensor->shape);
    drain(sink, preamble);
    sink->write(sink, tensor->data, tensor->bytes);
}

static void sink_list(struct td_sink *sink, struct td_buffer *preamble,
                      const struct td_list *list) {
    td_pack_shape(preamble, &list->element_shape);
    td_pack_number(preamble, (uint64_t)list->length);
    drain(sink, preamble);
    for (int64_t i = 0; i < list->length; i++) {
        td_pack_number(preamble, list->elements[i] != NULL);
        if (list->elements[i])
            sink_tensor(sink, preamble, list->elements[i]);
        else
            drain(sink, preamble);
    }
}

void td_sink_value(struct td_sink *sink, struct td_value value) {
    struct td_buffer preamble = PREAMBLE;
    if (value.tensor) {
        td_pack_number(&preamble, TENSOR);
        td_pack_number(&preamble, value.tensor->dtype);
        td_pack_shard(&preamble, &value.tensor->shard);
        sink_tensor(sink, &preamble, value.tensor);
    } else if (value.list) {
        td_pack_number(&preamble, LIST);
        td_pack_number(&preamble, value.list->dtype);
        sink_list(sink, &preamble, value.list);
    } else {
        td_sink_number(sink, ABSENT);
    }
}

struct counter {
    struct td_sink sink;
    size_t bytes;
};

static void count_bytes(struct td_sink *sink, const void *data, size_t bytes) {
    (void)data;
    ((struct counter *)sink)->bytes += bytes;
}

size_t td_packed_size(struct td_value value) {
    struct counter counter = {{count_bytes}, 0};
    td_sink_value(&counter.sink, value);
    return counter.bytes;
}

static bool has_bytes(struct td_unpacker *unpacker) {
    if (unpacker->status == TD_OK && unpacker->at == unpacker->end)
        unpacker->status = unpacker->refill ? unpacker->refill(unpacker, unpacker->error)
                                            : td_invalid(unpacker->error, "the data ends early");
    return unpacker->status == TD_OK;
}

// Gives how many bytes could not be read.
static size_t copy_out(struct td_unpacker *unpacker, char *into, size_t bytes) {
    while (bytes > 0 && has_bytes(unpacker)) {
        const size_t taken = MIN(bytes, (size_t)(unpacker->end - unpacker->at));
        memcpy(into, unpacker->at, taken);
        unpacker->at += taken;
        into += taken;
        bytes -= taken;
    }
    return bytes;
}

void td_unpack_bytes(struct td_unpacker *unpacker, void *into, size_t bytes) {
    if (copy_out(unpacker, into, bytes) > 0)
        memset(into, 0, bytes);
}

uint64_t td_unpack_number(struct td_unpacker *unpacker, uint64_t most) {
    uint64_t number = 0;
    for (int shift = 0; has_bytes(unpacker); shift += 7) {
        const uint8_t byte = (uint8_t)*unpacker->at++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (number > most || (shift == 63 && byte > 1))
            unpacker->status = td_invalid(unpacker->error, "a number is above %" PRIu64, most);
        else if (byte < 0x80)
            return number;
    }
    return 0;
}

int64_t td_unpack_signed(struct td_unpacker *unpacker) {
    const uint64_t number = td_unpack_number(unpacker, UINT64_MAX);
    return (int64_t)(number & 1 ? ~(number >> 1) : number >> 1);
}

uint64_t td_unpack_word(struct td_unpacker *unpacker) {
    uint64_t word;
    td_unpack_bytes(unpacker, &word, sizeof word);
    return word;
}

void td_unpack_shape(struct td_unpacker *unpacker, struct td_shape *shape) {
    const int64_t rank = td_unpack_signed(unpacker);
    *shape = (struct td_shape){0};
    if (rank < TD_UNKNOWN || rank > TD_MAX_RANK)
        unpacker->status = td_invalid(unpacker->error, "a shape has rank %" PRId64, rank);
    else
        shape->rank = (int)rank;
    for (int i = 0; i < shape->rank; i++)
        shape->dims[i] = td_unpack_signed(unpacker);
}

void td_unpack_shard(struct td_unpacker *unpacker, struct td_shard *shard) {
    *shard = (struct td_shard){.count = (int64_t)td_unpack_number(unpacker, INT64_MAX)};
    if (shard->count > 0) {
        shard->index = (int64_t)td_unpack_number(unpacker, (uint64_t)shard->count - 1);
        shard->rows = (int64_t)td_unpack_number(unpacker, INT64_MAX);
    }
}

td_dtype td_unpack_dtype(struct td_unpacker *unpacker) {
    return (td_dtype)td_unpack_number(unpacker, TD_DTYPE_END - 1);
}

char *td_unpack_text(struct td_unpacker *unpacker, char text[TD_TEXT_SIZE]) {
    const size_t length = td_unpack_number(unpacker, TD_TEXT_SIZE - 1);
    td_unpack_bytes(unpacker, text, length);
    text[length] = '\0';
    return text;
}

const char *td_unpack_name(struct td_unpacker *unpacker, struct td_arena *arena) {
    char text[TD_TEXT_SIZE];
    const size_t length = strlen(td_unpack_text(unpacker, text));
    const char *name = length > 0 ? td_arena_copy(arena, text, length) : NULL;
    if (length > 0 && !name)
        unpacker->status = td_out_of_memory(unpacker->error, length);
    return name;
}

static struct td_tensor *decode_tensor(struct td_unpacker *unpacker, td_dtype dtype) {
    struct td_shape shape;
    struct td_tensor *tensor = NULL;
    td_unpack_shape(unpacker, &shape);
    if (shape.rank == TD_UNKNOWN)
        unpacker->status = td_invalid(unpacker->error, "a tensor has no rank");
    if (unpacker->status == TD_OK)
        unpacker->status = td_tensor_create(dtype, &shape, &tensor, unpacker->error);
    if (tensor)
        copy_out(unpacker, tensor->data, tensor->bytes);
    return tensor;
}

static struct td_list *decode_list(struct td_unpacker *unpacker, td_dtype dtype) {
    struct td_shape shape;
    struct td_list *list = NULL;
    td_unpack_shape(unpacker, &shape);
    const int64_t length = (int64_t)td_unpack_number(unpacker, TD_MAX_LIST_LENGTH);
    if (unpacker->status == TD_OK)
        unpacker->status = td_list_create(dtype, &shape, length, &list, unpacker->error);
    for (int64_t i = 0; i < length && unpacker->status == TD_OK; i++) {
        if (td_unpack_number(unpacker, 1))
            td_list_exchange(list, i, decode_tensor(unpacker, dtype));
    }
    return list;
}

struct td_value td_unpack_value(struct td_unpacker *unpacker) {
    struct td_value value = {0};
    const uint64_t kind = td_unpack_number(unpacker, LIST);
    if (kind == ABSENT)
        return value;
    const td_dtype dtype = td_unpack_dtype(unpacker);
    if (unpacker->status == TD_OK && dtype == TD_NO_DTYPE)
        unpacker->status = td_invalid(unpacker->error, "a value has no dtype");
    if (kind == TENSOR) {
        struct td_shard shard;
        td_unpack_shard(unpacker, &shard);
        value.tensor = decode_tensor(unpacker, dtype);
        if (value.tensor)
            value.tensor->shard = shard;
    } else {
        value.list = decode_list(unpacker, dtype);
    }
    if (unpacker->status == TD_OK)
        return value;
    td_value_unref(value);
    return (struct td_value){0};
}
