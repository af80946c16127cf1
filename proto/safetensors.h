// The safetensors format: a 64-bit length, that much JSON, then the tensors' bytes.
#pragma once

#include <jansson.h>

#include "core/arena.h"
#include "core/buffer.h"
#include "core/list.h"

// The reference library's limit.
enum { TD_MAX_SAFETENSORS_HEADER = 100000000 };

struct td_named_tensor {
    const char *name;
    td_dtype dtype;
    struct td_shape shape;
    // Where its data goes: a tensor, or the elements of a list one after another.
    struct td_tensor *tensor;
    struct td_list *list;
    size_t begin; // in the file's data
    size_t end;
    json_t *entry; // in the header
};

// A position in a file's data, which only moves forward. A zeroed cursor is at the start.
struct td_safetensors_cursor {
    size_t tensor;
    int64_t element;
    size_t passed; // bytes in the list's elements before that one
};

// Reads a file as it arrives, straight into its tensors, each aligned and with a life of its own.
// A zeroed reader is at the start of a file.
struct td_safetensors_reader {
    // The file's size, if it is known beforehand. A header that disagrees is then refused before
    // its tensors are allocated.
    size_t expected_bytes;
    // If it is set, it is called once the header is read, in place of td_safetensors_allocate for
    // each tensor.
    td_status (*allocate)(struct td_safetensors_reader *reader, td_error *error);
    uint64_t header_bytes;
    char *header_text;
    struct td_arena arena; // holds the header and the list of tensors
    json_t *header;
    json_t *metadata;                // an object of strings, or NULL
    struct td_named_tensor *tensors; // in the file's order
    size_t count;
    size_t next; // the piece being filled: the length, the header, then the data
    size_t filled;
    struct td_safetensors_cursor cursor;
};

// Creates the tensor that the header describes.
TD_MUST_CHECK td_status td_safetensors_allocate(struct td_named_tensor *named, td_error *error);

// Adds the tensor's name to the message. Gives the error's status.
td_status td_safetensors_blame(const struct td_named_tensor *named, td_error *error);

// Frees the parsed header, which is many times the size of its text. The list of tensors stays,
// but td_safetensors_take finds none.
TD_MUST_CHECK td_status td_safetensors_drop_header(struct td_safetensors_reader *reader,
                                                   td_error *error);

// Where the data's byte at `offset` belongs, and how many fit there: none at the end. Once the
// header is read, several threads may call it, each with its own cursor.
size_t td_safetensors_locate(const struct td_safetensors_reader *reader,
                             struct td_safetensors_cursor *cursor, size_t offset, void **room);

// Where the file's next bytes belong, and how many fit there: none once the file is whole. Put
// some there, then say how many with td_safetensors_advance.
size_t td_safetensors_room(struct td_safetensors_reader *reader, void **room);
TD_MUST_CHECK td_status td_safetensors_advance(struct td_safetensors_reader *reader, size_t bytes,
                                               td_error *error);

// The two above, for bytes that are already in memory.
TD_MUST_CHECK td_status td_safetensors_feed(struct td_safetensors_reader *reader, const char *data,
                                            size_t length, td_error *error);

// Whether feeding `length` more bytes may be slow: it would parse a header longer than `limit`, or
// might call `allocate`.
bool td_safetensors_would_parse(const struct td_safetensors_reader *reader, size_t length,
                                size_t limit);

// After the last bytes: fails if the file is not whole.
TD_MUST_CHECK td_status td_safetensors_finish(struct td_safetensors_reader *reader,
                                              td_error *error);

// Hands over the tensor of that name, or gives NULL if there is none (left).
struct td_tensor *td_safetensors_take(struct td_safetensors_reader *reader, const char *name);

void td_safetensors_reader_fini(struct td_safetensors_reader *reader);

// A header is written by one `begin`, an `add` for each tensor, widest dtypes first, and one `end`.
// `metadata` is the members of a JSON object of strings, as text. `offset` starts at 0.
void td_safetensors_begin(struct td_buffer *header, const struct td_buffer *metadata);
void td_safetensors_add(struct td_buffer *header, const char *name, td_dtype dtype,
                        const struct td_shape *shape, size_t *offset);
void td_safetensors_end(struct td_buffer *header);
