// The pieces of JSON that several formats share.
#pragma once

#include <jansson.h>

#include "core/arena.h"
#include "core/buffer.h"
#include "core/value.h"

// Parses any JSON value without repeated keys. It lives in `arena`, so nothing may be added to it,
// taken from it or released. If it is malformed, gives TD_INVALID_ARGUMENT and fills only
// `problem`.
TD_MUST_CHECK td_status td_json_parse(const char *text, size_t length, struct td_arena *arena,
                                      json_t **root, json_error_t *problem, td_error *error);

// For the program's own texts: an ordinary jansson value, or NULL when out of memory.
json_t *td_json_load(const char *text, size_t length);

// These take over both references, and give back the container, or NULL if either is NULL or
// memory runs out.
json_t *td_json_with_item(json_t *array, json_t *item);
json_t *td_json_with_field(json_t *object, const char *key, json_t *value);

// Reads an array of dimensions, none below `lowest`. Returns whether `node` is one.
bool td_json_read_shape(const json_t *node, int64_t lowest, struct td_shape *shape);

// NULL counts as a value that there was no memory for.
void td_json_add(struct td_buffer *out, const json_t *value);

// `text` must be UTF-8.
void td_json_add_string(struct td_buffer *out, const char *text, size_t length);

// Adds the comma, unless this is the first member of an object or array.
void td_json_add_separator(struct td_buffer *out);

// Adds the separator and `"key":`. The key must need no escaping.
void td_json_add_key(struct td_buffer *out, const char *key);

void td_json_add_shape(struct td_buffer *out, const struct td_shape *shape);
void td_json_add_shard(struct td_buffer *out, const struct td_summary *summary);
