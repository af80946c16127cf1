#include "core/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "core/memory.h"

enum { FIRST_CAPACITY = 1000 };

char *td_buffer_grow(struct td_buffer *buffer, size_t bytes) {
    if (buffer->refused)
        return NULL;
    const size_t needed = buffer->length + MIN(bytes, PTRDIFF_MAX);
    const size_t capacity = MAX(needed + FIRST_CAPACITY, 2 * buffer->length);
    char *data = td_realloc(buffer->data, capacity);
    if (!data) {
        buffer->refused = capacity;
        buffer->capacity = buffer->length;
        return NULL;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return data + buffer->length;
}

// Every reply has several of these, and printf takes ten times as long.
void td_buffer_add_integer(struct td_buffer *buffer, int64_t number) {
    char digits[20];
    char *first = digits + sizeof digits;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        *--first = (char)('0' + rest % 10);
    } while (rest /= 10);
    if (number < 0)
        *--first = '-';
    td_buffer_add(buffer, first, (size_t)(digits + sizeof digits - first));
}

void td_buffer_add_format(struct td_buffer *buffer, const char *format, ...) {
    va_list values;
    va_start(values, format);
    const size_t length = (size_t)vsnprintf(NULL, 0, format, values);
    va_end(values);
    char *room = td_buffer_reserve(buffer, length + 1);
    if (!room)
        return;
    va_start(values, format);
    vsnprintf(room, length + 1, format, values);
    va_end(values);
    buffer->length += length;
}

td_status td_buffer_check(const struct td_buffer *buffer, td_error *error) {
    return buffer->refused ? td_out_of_memory(error, buffer->refused) : TD_OK;
}

void td_buffer_fini(struct td_buffer *buffer) {
    td_free(buffer->data);
    *buffer = (struct td_buffer){0};
}
