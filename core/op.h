// What an op is: its signature, and the steps that the executor takes it through.
//
//   bind   The executor fills the frame's arguments and checks their kinds and dtypes.
//   check  The op refuses all that can be refused, and says what its outputs will be.
//          The executor then allocates them.
//   touch  Only if a past state of a variable is being kept: the op says where it will write.
//   run    The op computes. It cannot fail, allocate or lock.
//
// In a batch, an op is checked before the earlier ones have run, unless they write what its check
// reads. So `check` may read any shape, any list, and the elements of indices and integers, but
// those of a tensor or scalar only if its parameter is marked `inspected`.
#pragma once

#include "core/arena.h"
#include "core/value.h"

enum { TD_MAX_PARAMS = 14, TD_MAX_OUTPUTS = 2 };

// Tensors, scalars, variables, lists and dtypes of one call all have one dtype: the frame's.
enum td_param_kind {
    TD_PARAM_TENSOR,
    TD_PARAM_SCALAR,   // a tensor of rank 0
    TD_PARAM_VARIABLE, // a stored tensor, which the op changes in place
    TD_PARAM_LIST,
    TD_PARAM_INDICES, // a tensor of any integer dtype; the op sees int64, saturated
    TD_PARAM_INTEGER, // the same, of rank 0
    TD_PARAM_FLAG,
    TD_PARAM_CHOICE,
    TD_PARAM_DTYPE,
    TD_PARAM_REAL, // a float64 of rank 0; only initializers take it
};

#define TD_NO_DEFAULT INT64_MIN // as a fallback: whoever makes the call picks a value

struct td_param {
    const char *name;
    enum td_param_kind kind;
    const char *summary;
    bool optional;
    bool inspected;
    int64_t fallback;           // the default of an optional number, flag or choice
    const char *const *choices; // ends with NULL
};

static inline bool td_param_is_index(const struct td_param *param) {
    return param->kind == TD_PARAM_INDICES || param->kind == TD_PARAM_INTEGER;
}

// An attribute is given as a word, never as a tensor.
static inline bool td_param_is_attribute(const struct td_param *param) {
    return param->kind == TD_PARAM_FLAG || param->kind == TD_PARAM_CHOICE ||
           param->kind == TD_PARAM_DTYPE;
}

enum td_output_kind {
    TD_OUTPUT_TENSOR,
    TD_OUTPUT_LIST,
    TD_OUTPUT_VARIABLE,    // the first parameter, a variable, after the op
    TD_OUTPUT_EDITED_LIST, // the first parameter, a list, after the frame's `edit`
};

struct td_arg {
    struct td_tensor *tensor; // NULL if an optional one was left out
    struct td_list *list;
    int64_t number;                // an integer, flag, choice or dtype, or its default
    const struct td_tensor *given; // indices in their own dtype, for messages
    bool stored;                   // a variable's tensor, which may change after the op
};

struct td_frame_output {
    // Set by `check`, to have the executor allocate the tensor that `run` fills. On a variable
    // output, that tensor replaces the variable's.
    bool declared;
    td_dtype dtype;
    struct td_shape shape;
    // Where `run` writes: the declared tensor, or else the variable's. `check` may instead put a
    // finished value here, handing over a reference.
    struct td_value value;
};

// Work that a thread may still do before it should have been a worker's, in bytes moved.
struct td_budget {
    uint64_t limit;
    uint64_t spent;
};
#define TD_UNLIMITED ((struct td_budget){UINT64_MAX})

// One call of an op. Read-only arguments never share memory with what the op writes.
struct td_frame {
    const struct td_op *op;
    td_dtype dtype;
    struct td_arg args[TD_MAX_PARAMS]; // in the order of the parameters
    struct td_frame_output outputs[TD_MAX_OUTPUTS];
    struct td_list_edit *edit; // made by `check`; the executor applies and destroys it
    struct td_shard shard;     // which rows of a larger table an initializer is to make
    void *plan;                // what `check` leaves for `touch` and `run`
    struct td_arena *arena;    // lives until the whole request has run
    struct td_budget *budget;
};

typedef void td_range_visitor(void *context, size_t offset, size_t bytes);

struct td_op {
    const char *name; // also its permanent identity in the log
    const char *summary;
    const char *example; // a request body, on the variables of td_op_example_variables
    unsigned dtypes;     // a set of dtype classes
    struct td_param params[TD_MAX_PARAMS + 1]; // ends at the first without a name
    struct td_output_spec {
        const char *name;
        enum td_output_kind kind;
    } outputs[TD_MAX_OUTPUTS + 1]; // likewise
    const void *detail;            // tells apart ops that share their functions

    td_status (*check)(struct td_frame *frame, td_error *error);
    // Visits byte ranges that cover what `run` writes, the same in each of the op's variables.
    // NULL means everything.
    void (*touch)(const struct td_frame *frame, td_range_visitor *visit, void *context);
    // NULL if `check` does all the work, in which case it may read every argument.
    void (*run)(const struct td_frame *frame);
};

static inline int td_op_param_count(const struct td_op *op) {
    int count = 0;
    while (op->params[count].name)
        count++;
    return count;
}

static inline void td_frame_declare(struct td_frame *frame, int output, td_dtype dtype,
                                    const struct td_shape *shape) {
    frame->outputs[output] = (struct td_frame_output){true, dtype, *shape, {0}};
}

// Gives TD_WOULD_BLOCK once the budget is spent. The executor charges for the arguments that came
// with the request, indices and inspected ones, declared outputs, and variables that are written
// whole. `check` charges for any other work that it or `run` will do, before doing it.
static inline TD_MUST_CHECK td_status td_budget_spend(struct td_budget *budget, uint64_t bytes) {
    if (__builtin_add_overflow(budget->spent, bytes, &budget->spent))
        budget->spent = UINT64_MAX;
    return budget->spent > budget->limit ? TD_WOULD_BLOCK : TD_OK;
}
