#include "proto/codec.h"

#include <inttypes.h>
#include <sys/param.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words and data are copied as they are");

enum { ABSENT, TENSOR, LIST };
enum { NUMBER_BYTES = 10, PREAMBLE_BYTES = NUMBER_BYTES * (TD_MAX_RANK + 8) };

// A buffer on the stack, large enough for all that comes before a value's data.
#define PREAMBLE ((struct td_buffer){.data = (char[PREAMBLE_BYTES]){0}, .capacity = PREAMBLE_BYTES})

void td_encode_number(struct td_buffer *buffer, uint64_t number) {
    uint8_t *room = (uint8_t *)td_buffer_reserve(buffer, NUMBER_BYTES);
    if (!room)
        return;
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        room[length++] = (uint8_t)(number | 0x80);
    room[length++] = (uint8_t)number;
    buffer->length += length;
}

void td_encode_signed(struct td_buffer *buffer, int64_t number) {
    const uint64_t doubled = (uint64_t)number << 1;
    td_encode_number(buffer, number < 0 ? ~doubled : doubled);
}

void td_encode_word(struct td_buffer *buffer, uint64_t word) {
    td_buffer_add(buffer, &word, sizeof word);
}

void td_encode_text(struct td_buffer *buffer, const char *text) {
    const size_t length = text ? strlen(text) : 0;
    td_encode_number(buffer, length);
    td_buffer_add(buffer, text, length);
}

void td_encode_shape(struct td_buffer *buffer, const struct td_shape *shape) {
    td_encode_signed(buffer, shape->rank);
    for (int i = 0; i < shape->rank; i++)
        td_encode_signed(buffer, shape->dims[i]);
}

void td_encode_shard(struct td_buffer *buffer, const struct td_shard *shard) {
    td_encode_number(buffer, (uint64_t)shard->count);
    if (shard->count > 0) {
        td_encode_number(buffer, (uint64_t)shard->index);
        td_encode_number(buffer, (uint64_t)shard->rows);
    }
}

static void drain(struct td_sink *sink, struct td_buffer *preamble) {
    sink->write(sink, preamble->data, preamble->length);
    preamble->length = 0;
}

void td_sink_number(struct td_sink *sink, uint64_t number) {
    struct td_buffer preamble = PREAMBLE;
    td_encode_number(&preamble, number);
    drain(sink, &preamble);
}

static void sink_tensor(struct td_sink *sink, struct td_buffer *preamble,
                        const struct td_tensor *tensor) {
    td_encode_shape(preamble, &tensor->shape);
    drain(sink, preamble);
    sink->write(sink, tensor->data, tensor->bytes);
}

static void sink_list(struct td_sink *sink, struct td_buffer *preamble,
                      const struct td_list *list) {
    td_encode_shape(preamble, &list->element_shape);
    td_encode_number(preamble, (uint64_t)list->length);
    drain(sink, preamble);
    for (int64_t i = 0; i < list->length; i++) {
        td_encode_number(preamble, list->elements[i] != NULL);
        if (list->elements[i])
            sink_tensor(sink, preamble, list->elements[i]);
        else
            drain(sink, preamble);
    }
}

void td_sink_value(struct td_sink *sink, struct td_value value) {
    struct td_buffer preamble = PREAMBLE;
    if (value.tensor) {
        td_encode_number(&preamble, TENSOR);
        td_encode_number(&preamble, value.tensor->dtype);
        td_encode_shard(&preamble, &value.tensor->shard);
        sink_tensor(sink, &preamble, value.tensor);
    } else if (value.list) {
        td_encode_number(&preamble, LIST);
        td_encode_number(&preamble, value.list->dtype);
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

size_t td_encoded_size(struct td_value value) {
    struct counter counter = {{count_bytes}, 0};
    td_sink_value(&counter.sink, value);
    return counter.bytes;
}

static bool has_bytes(struct td_decoder *decoder) {
    if (decoder->status == TD_OK && decoder->at == decoder->end)
        decoder->status = decoder->refill ? decoder->refill(decoder, decoder->error)
                                          : td_invalid(decoder->error, "the data ends early");
    return decoder->status == TD_OK;
}

// Gives how many bytes could not be read.
static size_t copy_out(struct td_decoder *decoder, char *into, size_t bytes) {
    while (bytes > 0 && has_bytes(decoder)) {
        const size_t taken = MIN(bytes, (size_t)(decoder->end - decoder->at));
        memcpy(into, decoder->at, taken);
        decoder->at += taken;
        into += taken;
        bytes -= taken;
    }
    return bytes;
}

void td_decode_bytes(struct td_decoder *decoder, void *into, size_t bytes) {
    if (copy_out(decoder, into, bytes) > 0)
        memset(into, 0, bytes);
}

uint64_t td_decode_number(struct td_decoder *decoder, uint64_t most) {
    uint64_t number = 0;
    for (int shift = 0; has_bytes(decoder); shift += 7) {
        const uint8_t byte = (uint8_t)*decoder->at++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (number > most || (shift == 63 && byte > 1))
            decoder->status = td_invalid(decoder->error, "a number is above %" PRIu64, most);
        else if (byte < 0x80)
            return number;
    }
    return 0;
}

int64_t td_decode_signed(struct td_decoder *decoder) {
    const uint64_t number = td_decode_number(decoder, UINT64_MAX);
    return (int64_t)(number & 1 ? ~(number >> 1) : number >> 1);
}

uint64_t td_decode_word(struct td_decoder *decoder) {
    uint64_t word;
    td_decode_bytes(decoder, &word, sizeof word);
    return word;
}

void td_decode_shape(struct td_decoder *decoder, struct td_shape *shape) {
    const int64_t rank = td_decode_signed(decoder);
    *shape = (struct td_shape){0};
    if (rank < TD_UNKNOWN || rank > TD_MAX_RANK)
        decoder->status = td_invalid(decoder->error, "a shape has rank %" PRId64, rank);
    else
        shape->rank = (int)rank;
    for (int i = 0; i < shape->rank; i++)
        shape->dims[i] = td_decode_signed(decoder);
}

void td_decode_shard(struct td_decoder *decoder, struct td_shard *shard) {
    *shard = (struct td_shard){.count = (int64_t)td_decode_number(decoder, INT64_MAX)};
    if (shard->count > 0) {
        shard->index = (int64_t)td_decode_number(decoder, (uint64_t)shard->count - 1);
        shard->rows = (int64_t)td_decode_number(decoder, INT64_MAX);
    }
}

td_dtype td_decode_dtype(struct td_decoder *decoder) {
    return (td_dtype)td_decode_number(decoder, TD_DTYPE_END - 1);
}

char *td_decode_text(struct td_decoder *decoder, char text[TD_TEXT_SIZE]) {
    const size_t length = td_decode_number(decoder, TD_TEXT_SIZE - 1);
    td_decode_bytes(decoder, text, length);
    text[length] = '\0';
    return text;
}

const char *td_decode_name(struct td_decoder *decoder, struct td_arena *arena) {
    char text[TD_TEXT_SIZE];
    const size_t length = strlen(td_decode_text(decoder, text));
    const char *name = length > 0 ? td_arena_copy(arena, text, length) : NULL;
    if (length > 0 && !name)
        decoder->status = td_out_of_memory(decoder->error, length);
    return name;
}

static struct td_tensor *decode_tensor(struct td_decoder *decoder, td_dtype dtype) {
    struct td_shape shape;
    struct td_tensor *tensor = NULL;
    td_decode_shape(decoder, &shape);
    if (shape.rank == TD_UNKNOWN)
        decoder->status = td_invalid(decoder->error, "a tensor has no rank");
    if (decoder->status == TD_OK)
        decoder->status = td_tensor_create(dtype, &shape, &tensor, decoder->error);
    if (tensor)
        copy_out(decoder, tensor->data, tensor->bytes);
    return tensor;
}

static struct td_list *decode_list(struct td_decoder *decoder, td_dtype dtype) {
    struct td_shape shape;
    struct td_list *list = NULL;
    td_decode_shape(decoder, &shape);
    const int64_t length = (int64_t)td_decode_number(decoder, TD_MAX_LIST_LENGTH);
    if (decoder->status == TD_OK)
        decoder->status = td_list_create(dtype, &shape, length, &list, decoder->error);
    for (int64_t i = 0; i < length && decoder->status == TD_OK; i++) {
        if (td_decode_number(decoder, 1))
            td_list_exchange(list, i, decode_tensor(decoder, dtype));
    }
    return list;
}

struct td_value td_decode_value(struct td_decoder *decoder) {
    struct td_value value = {0};
    const uint64_t kind = td_decode_number(decoder, LIST);
    if (kind == ABSENT)
        return value;
    const td_dtype dtype = td_decode_dtype(decoder);
    if (decoder->status == TD_OK && dtype == TD_NO_DTYPE)
        decoder->status = td_invalid(decoder->error, "a value has no dtype");
    if (kind == TENSOR) {
        struct td_shard shard;
        td_decode_shard(decoder, &shard);
        value.tensor = decode_tensor(decoder, dtype);
        if (value.tensor)
            value.tensor->shard = shard;
    } else {
        value.list = decode_list(decoder, dtype);
    }
    if (decoder->status == TD_OK)
        return value;
    td_value_unref(value);
    return (struct td_value){0};
}
