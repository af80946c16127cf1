// A request's JSON. Its numbers, booleans and arrays of them are set aside as literals, and jansson
// parses what is left, the envelope, in which an integer stands for each literal.
#pragma once

#include <jansson.h>

#include "core/arena.h"
#include "proto/literal.h"

enum { TD_MAX_ENVELOPE_BYTES = 32 << 20, TD_MAX_ENVELOPE_DEPTH = 16 };

// A zeroed document is empty.
struct td_document {
    bool must_be_quick; // an envelope that is slow to parse gives TD_WOULD_BLOCK
    struct td_arena arena;
    json_t *root;
    struct td_buffer literals; // of struct td_literal
};

// `text` must be padded with TD_TEXT_PADDING zeros, and outlive the literals.
TD_MUST_CHECK td_status td_document_parse(struct td_document *document, const char *text,
                                          size_t length, td_error *error);

// The literal that `node` stands for, or NULL.
const struct td_literal *td_document_literal(const struct td_document *document,
                                             const json_t *node);

void td_document_fini(struct td_document *document);
