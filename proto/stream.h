// A body or file made of text and tensors' data, produced in order without being put together.
#pragma once

#include "core/buffer.h"
#include "proto/result.h"

// A zeroed stream is empty. It borrows its parts, which must outlive it.
struct td_stream {
    struct td_buffer head;  // comes first
    struct td_buffer parts; // of struct td_stream_part
    size_t part_bytes;
    size_t next_part; // where reading stands: 0 is the head
    size_t offset;
    int64_t next_element; // where reading stands in a part that is a list
    size_t element_offset;
};

// The bytes are in one of `data`, `source` and `list`.
struct td_stream_part {
    const void *data;
    struct td_source *source;
    size_t bytes;
    const struct td_list *list;
};

// Adds an output's data: a tensor's, or that of a list's elements one after another.
void td_stream_add(struct td_stream *stream, const struct td_output *output);
void td_stream_add_tensor(struct td_stream *stream, const struct td_tensor *tensor);

// Fails if memory ran out while the stream was being built.
TD_MUST_CHECK td_status td_stream_check(const struct td_stream *stream, td_error *error);

static inline size_t td_stream_size(const struct td_stream *stream) {
    return stream->head.length + stream->part_bytes;
}

// Copies out the next `bytes`, which must not be more than are left.
TD_MUST_CHECK td_status td_stream_read(struct td_stream *stream, void *into, size_t bytes,
                                       td_error *error);

// Moves the parts of an unread stream into its head. Returns false, with nothing changed, if one is
// not plain `data` or there is no memory.
bool td_stream_join(struct td_stream *stream);

void td_stream_fini(struct td_stream *stream);
