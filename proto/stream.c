#include "proto/stream.h"

#include <sys/param.h>

// A longer list is one part, so that sending it takes no memory for each element.
enum { MOST_ELEMENT_PARTS = 256 };

static void add_part(struct td_stream *stream, struct td_stream_part part) {
    if (part.bytes > 0)
        td_buffer_add(&stream->parts, &part, sizeof part);
    stream->part_bytes += part.bytes;
}

void td_stream_add_tensor(struct td_stream *stream, const struct td_tensor *tensor) {
    if (tensor)
        add_part(stream, (struct td_stream_part){.data = tensor->data, .bytes = tensor->bytes});
}

void td_stream_add(struct td_stream *stream, const struct td_output *output) {
    const struct td_list *list = output->value.list;
    if (output->source)
        add_part(stream, (struct td_stream_part){NULL, output->source, output->summary.bytes});
    td_stream_add_tensor(stream, output->value.tensor);
    if (list && list->length > MOST_ELEMENT_PARTS) {
        add_part(stream, (struct td_stream_part){.list = list, .bytes = list->bytes});
        return;
    }
    for (int64_t i = 0; list && i < list->length; i++)
        td_stream_add_tensor(stream, list->elements[i]);
}

td_status td_stream_check(const struct td_stream *stream, td_error *error) {
    TD_TRY(td_buffer_check(&stream->head, error));
    return td_buffer_check(&stream->parts, error);
}

static struct td_stream_part current_part(const struct td_stream *stream) {
    if (stream->next_part == 0)
        return (struct td_stream_part){.data = stream->head.data, .bytes = stream->head.length};
    return ((const struct td_stream_part *)stream->parts.data)[stream->next_part - 1];
}

static void read_elements(struct td_stream *stream, const struct td_list *list, char *into,
                          size_t bytes) {
    for (const char *end = into + bytes; into < end;) {
        const struct td_tensor *element = list->elements[stream->next_element];
        const size_t left = element ? element->bytes - stream->element_offset : 0;
        const size_t taken = MIN((size_t)(end - into), left);
        if (element)
            memcpy(into, (const char *)element->data + stream->element_offset, taken);
        into += taken;
        stream->element_offset += taken;
        if (taken == left) {
            stream->next_element++;
            stream->element_offset = 0;
        }
    }
}

td_status td_stream_read(struct td_stream *stream, void *into, size_t bytes, td_error *error) {
    for (char *at = into, *end = at + bytes; at < end;) {
        const struct td_stream_part part = current_part(stream);
        const size_t taken = MIN((size_t)(end - at), part.bytes - stream->offset);
        if (part.source)
            TD_TRY(part.source->read(part.source, at, taken, error));
        else if (part.list)
            read_elements(stream, part.list, at, taken);
        else if (taken > 0)
            memcpy(at, (const char *)part.data + stream->offset, taken);
        at += taken;
        stream->offset += taken;
        if (stream->offset == part.bytes) {
            stream->next_part++;
            stream->offset = 0;
            stream->next_element = 0;
        }
    }
    return TD_OK;
}

bool td_stream_join(struct td_stream *stream) {
    const struct td_stream_part *parts = (const struct td_stream_part *)stream->parts.data;
    const size_t count = stream->parts.length / sizeof *parts;
    for (size_t i = 0; i < count; i++) {
        if (!parts[i].data)
            return false;
    }
    if (!td_buffer_reserve(&stream->head, stream->part_bytes))
        return false;
    for (size_t i = 0; i < count; i++)
        td_buffer_add(&stream->head, parts[i].data, parts[i].bytes);
    stream->parts.length = stream->part_bytes = 0;
    return true;
}

void td_stream_fini(struct td_stream *stream) {
    td_buffer_fini(&stream->head);
    td_buffer_fini(&stream->parts);
    *stream = (struct td_stream){0};
}
