// A request body on either wire: a JSON document, and the tensors that were lifted out of it.
// These functions read the values in it. `path` says where each is, as in "ops.0.grad": that is the
// name of a lifted tensor, and `name`, its end, is what messages call it.
#pragma once

#include "proto/decode.h"
#include "proto/document.h"

// A place in a message. `node` is NULL where the document has nothing.
struct td_place {
    json_t *node;
    const char *name;
    char path[96];
};

struct td_message {
    struct td_document document;
    struct td_safetensors_reader *file; // NULL on the JSON wire
    struct td_arena *arena;             // the request's
    td_error *error;
    struct td_place root;
};

// Close the message even if this fails.
TD_MUST_CHECK td_status td_message_open(struct td_message *message, const struct td_body *body,
                                        struct td_arena *arena, td_error *error);

// Passes on the status of reading it, or fails if a lifted tensor was never read.
TD_MUST_CHECK td_status td_message_close(struct td_message *message, td_status status);

// The place of `key` in the object at `parent`, or of an array's element.
void td_place_enter(struct td_place *place, const struct td_place *parent, const char *key);
void td_place_enter_element(struct td_place *place, const struct td_place *parent, size_t index);

// Whether the document has something other than null there.
static inline bool td_place_is_given(const struct td_place *place) {
    return place->node && !json_is_null(place->node);
}

// Fails unless `place` is an object whose keys are all among `fields`, which ends with NULL.
TD_MUST_CHECK td_status td_message_check_fields(struct td_message *message,
                                                const struct td_place *place,
                                                const char *const *fields);

// Fails, saying what is there instead of `expected`.
TD_MUST_CHECK td_status td_message_refuse(struct td_message *message, const struct td_place *place,
                                          const char *expected);

// A variable's name, copied into the arena.
TD_MUST_CHECK td_status td_message_name(struct td_message *message, const struct td_place *place,
                                        const char **name);

TD_MUST_CHECK td_status td_message_flag(struct td_message *message, const struct td_place *place,
                                        bool *flag);
TD_MUST_CHECK td_status td_message_choice(struct td_message *message, const struct td_place *place,
                                          const char *const *choices, int *choice);
TD_MUST_CHECK td_status td_message_dtype(struct td_message *message, const struct td_place *place,
                                         td_dtype *dtype);
TD_MUST_CHECK td_status td_message_integer(struct td_message *message, const struct td_place *place,
                                           int64_t *number);

// With `partial`, a dimension or the whole may be -1.
TD_MUST_CHECK td_status td_message_shape(struct td_message *message, const struct td_place *place,
                                         bool partial, struct td_shape *shape);

// Reads {"index", "count", "shape"}, where the shape is the whole table's.
TD_MUST_CHECK td_status td_message_shard(struct td_message *message, const struct td_place *place,
                                         int64_t *index, int64_t *count, struct td_shape *whole);

// A tensor, lifted or not. One without a dtype is read as `untyped_as` or, if that is TD_NO_DTYPE,
// left as the operand's literal. Where there is none, the operand stays zeroed.
TD_MUST_CHECK td_status td_message_tensor(struct td_message *message, const struct td_place *place,
                                          td_dtype untyped_as, struct td_operand *operand);

bool td_message_is_list(const struct td_place *place);
TD_MUST_CHECK td_status td_message_list(struct td_message *message, const struct td_place *place,
                                        struct td_operand *operand);
