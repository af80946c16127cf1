// What the executor is asked to do, whichever wire or log it came from.
#pragma once

#include "core/op.h"
#include "proto/layout.h"
#include "proto/literal.h"

enum { TD_MAX_NAME_BYTES = 255, TD_MAX_KEY_BYTES = 255, TD_MAX_BATCH_LENGTH = 10000 };

// An argument as it was given. A zeroed one was left out.
struct td_operand {
    const char *name; // of a stored variable
    // What that variable must be. NULL leaves it unchecked, as in a call replayed from the log.
    const struct td_layout *layout;
    struct td_value value; // owned
    // Numbers without a dtype. Once the op ties them to one they are read into `value`.
    struct td_literal literal;
    const struct td_shape *literal_shape; // if one was given with them
    bool has_number;
    int64_t number; // a flag, choice or dtype
};

enum td_if_exists { TD_IF_EXISTS_FAIL, TD_IF_EXISTS_KEEP, TD_IF_EXISTS_REPLACE };

struct td_call {
    const struct td_op *op;
    struct td_operand *operands; // one for each of the op's parameters
    const char *store_as;
    enum td_if_exists if_exists;
    struct td_shard shard; // recorded on the tensor that is stored
    // Set on a read of something that a later call of the request writes. It cannot run again for
    // a retry, so the log and the receipt keep it.
    bool is_overwritten;
};

// Ops that routes call but users cannot name. Each has one parameter, a tensor or a list.
extern const struct td_op td_op_put;    // stores that value itself, under `store_as`
extern const struct td_op td_op_get;    // reports the variable of that name
extern const struct td_op td_op_delete; // removes the variable of that name

// How much of a variable's data a reply holds.
enum td_return { TD_RETURN_SMALL, TD_RETURN_FULL, TD_RETURN_NONE };

struct td_idempotency {
    const char *key; // NULL if the request has none
    bool has_sequence;
    uint64_t sequence;
    uint8_t fingerprint[16]; // tells this request from another under the same key
    int64_t time;            // of its arrival, in seconds since 1970
};

// A zeroed request is empty.
struct td_request {
    struct td_arena arena; // holds the calls, operands and names
    struct td_call *calls;
    size_t count;
    bool is_batch; // messages give the position of the call that failed
    enum td_return returns;
    const char *if_match;
    const char *if_none_match; // of a change; a GET's is applied to its reply
    struct td_idempotency idempotency;
};

// Gives the request `count` zeroed calls.
TD_MUST_CHECK td_status td_request_add_calls(struct td_request *request, size_t count,
                                             td_error *error);

// Sets the call's op, and gives it zeroed operands.
TD_MUST_CHECK td_status td_call_init(struct td_call *call, const struct td_op *op,
                                     struct td_arena *arena, td_error *error);

// The operand of the parameter of that name, or NULL if the op has none.
struct td_operand *td_call_operand(const struct td_call *call, const char *name);

// Makes the operand an int64 vector, or a scalar of the first number.
TD_MUST_CHECK td_status td_operand_set_integers(struct td_operand *operand, const int64_t *numbers,
                                                int count, bool scalar, td_error *error);

// Fails unless `value`, that of the variable which the operand names, has the operand's layout.
TD_MUST_CHECK td_status td_operand_check_layout(const struct td_operand *operand,
                                                struct td_value value, td_error *error);

// Whether the call changes the variable that its operand `index` names.
bool td_call_writes(const struct td_call *call, int index);

// Whether it changes any variable.
bool td_call_mutates(const struct td_call *call);
bool td_request_mutates(const struct td_request *request);

// Whether the log holds the call, and its receipt the call's outputs.
static inline bool td_call_is_recorded(const struct td_call *call) {
    return call->is_overwritten || td_call_mutates(call);
}

// In a batch, adds to the message which call failed. Gives the error's status.
td_status td_request_blame(const struct td_request *request, size_t index, td_error *error);

TD_MUST_CHECK td_status td_name_check(const char *name, size_t length, td_error *error);

void td_request_fini(struct td_request *request);
