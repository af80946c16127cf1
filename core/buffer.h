// Bytes that grow at the end. A zeroed buffer is empty.
//
// When memory runs out the buffer ignores all further writes, so a writer checks once, at the end.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "core/error.h"

struct td_buffer {
    char *data;
    size_t length;
    size_t capacity;
    size_t refused; // the allocation that failed, or 0
};

char *td_buffer_grow(struct td_buffer *buffer, size_t bytes);

// Room for `bytes` more, or NULL. Add what you wrote there to `length`.
static inline char *td_buffer_reserve(struct td_buffer *buffer, size_t bytes) {
    if (bytes < buffer->capacity - buffer->length)
        return buffer->data + buffer->length;
    return td_buffer_grow(buffer, bytes);
}

static inline void td_buffer_add(struct td_buffer *buffer, const void *data, size_t bytes) {
    char *room = td_buffer_reserve(buffer, bytes);
    if (room && bytes > 0) {
        memcpy(room, data, bytes);
        buffer->length += bytes;
    }
}

static inline void td_buffer_add_text(struct td_buffer *buffer, const char *text) {
    td_buffer_add(buffer, text, strlen(text));
}

void td_buffer_add_integer(struct td_buffer *buffer, int64_t number);
TD_PRINTF(2) void td_buffer_add_format(struct td_buffer *buffer, const char *format, ...);

// Fails if any write was lost.
TD_MUST_CHECK td_status td_buffer_check(const struct td_buffer *buffer, td_error *error);

void td_buffer_fini(struct td_buffer *buffer);
