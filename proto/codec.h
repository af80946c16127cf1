// The binary encoding that the log, receipts and the data directory's own files share.
//
//   number  unsigned LEB128
//   signed  the number 2n for n >= 0, and -2n - 1 for n < 0
//   word    8 bytes, little-endian
//   text    a number of bytes, then those bytes
//   shape   a signed rank, then a signed for each dimension
//   shard   a number `count` and, unless it is 0, the numbers `index` and `rows`
//   value   a number, then by that number:
//             0  nothing: the value is absent
//             1  a tensor: a number for its dtype, its shard, its shape, then its data
//             2  a list: a number for its dtype, its element shape, a number for its length, then
//                for each element the number 0 if it is unset, or else 1, its shape and its data
//
// Data is row-major and little-endian, and dtypes are numbered as in core/dtype.h.
#pragma once

#include "core/arena.h"
#include "core/buffer.h"
#include "core/value.h"

void td_pack_number(struct td_buffer *buffer, uint64_t number);
void td_pack_signed(struct td_buffer *buffer, int64_t number);
void td_pack_word(struct td_buffer *buffer, uint64_t word);
void td_pack_text(struct td_buffer *buffer, const char *text); // NULL is written as empty
void td_pack_shape(struct td_buffer *buffer, const struct td_shape *shape);
void td_pack_shard(struct td_buffer *buffer, const struct td_shard *shard);

// Takes bytes that may be too many to gather in memory. It keeps its own failures.
struct td_sink {
    void (*write)(struct td_sink *sink, const void *data, size_t bytes);
};

void td_sink_number(struct td_sink *sink, uint64_t number);
void td_sink_value(struct td_sink *sink, struct td_value value); // allocates nothing

// How many bytes td_sink_value writes.
size_t td_packed_size(struct td_value value);

// After a failure every read gives zeros, so a reader checks `status` once, before it acts.
struct td_unpacker {
    const char *at;
    const char *end;
    // Points `at` and `end` to the next bytes, at least one. NULL if there are no more.
    td_status (*refill)(struct td_unpacker *unpacker, td_error *error);
    td_status status;
    td_error *error;
};

void td_unpack_bytes(struct td_unpacker *unpacker, void *into, size_t bytes);
uint64_t td_unpack_number(struct td_unpacker *unpacker, uint64_t most);
int64_t td_unpack_signed(struct td_unpacker *unpacker);
uint64_t td_unpack_word(struct td_unpacker *unpacker);
void td_unpack_shape(struct td_unpacker *unpacker, struct td_shape *shape);
void td_unpack_shard(struct td_unpacker *unpacker, struct td_shard *shard);
td_dtype td_unpack_dtype(struct td_unpacker *unpacker); // may be TD_NO_DTYPE

enum { TD_TEXT_SIZE = 256 };

// Gives `text`, with a NUL after it.
char *td_unpack_text(struct td_unpacker *unpacker, char text[TD_TEXT_SIZE]);

// A text, kept in `arena`. NULL if it is empty.
const char *td_unpack_name(struct td_unpacker *unpacker, struct td_arena *arena);

// The caller owns the value, which is absent after a failure.
struct td_value td_unpack_value(struct td_unpacker *unpacker);
