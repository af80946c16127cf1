// A tensor's numbers as JSON text: a number, a boolean, or nested arrays of them. They are read
// straight into their dtype and written straight from it, exactly, and never pass through jansson.
#pragma once

#include "core/buffer.h"
#include "core/tensor.h"

// The codec loads whole words, so this many bytes after a JSON text must be readable and zero.
enum { TD_TEXT_PADDING = 64 };

// A span of a padded JSON text, not yet checked.
struct td_literal {
    const char *text;
    size_t length;
    const char *document; // where the whole text starts, to give errors a line and column
};

// Where the literal that starts at `text` ends: after the bracket that closes the first, or after
// a word, string or number. Quick, and blind to errors; it gives `end` for an unclosed array.
const char *td_literal_skip(const char *text, const char *end);

// The dtype of a literal that nothing ties to one.
td_dtype td_literal_infer(const struct td_literal *literal);

// Reads it as `dtype`. With `shape`, the data must be flat or nested to fit; without, the nesting
// gives the shape. Messages start with `name`, as in: updates[1, 0] = 2.5 is not an int32.
// What it allocates follows from the text's length, never from `shape`.
TD_MUST_CHECK td_status td_literal_read(const struct td_literal *literal, const char *name,
                                        td_dtype dtype, const struct td_shape *shape,
                                        struct td_tensor **tensor, td_error *error);

// The most bytes that writing such a tensor can take, brackets included. Saturates.
size_t td_literal_bound(td_dtype dtype, const struct td_shape *shape);

// Adds the tensor's data, nested, without spaces. Floats have a point or an exponent, and the
// fewest digits that give the same bits, whether they are read directly or as float64 first.
void td_literal_write(struct td_buffer *out, const struct td_tensor *tensor);

// The line and column, from 1 and in characters, of `at` in the text that starts at `document`.
struct td_position {
    size_t line;
    size_t column;
};
struct td_position td_literal_locate(const char *document, const char *at);
