// Takes one op through the steps of op.h, without a store or a wire format. It does without
// Check, so that pinned_bits.c can be built for a processor that has no libraries here.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "core/ops/table.h"
#include "support/random.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define SHAPE(...) (&(struct td_shape){COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR (&(struct td_shape){0})

// Aborts with a message. It is for mistakes in a test's setup.
#define abort_test(...) ((void)fprintf(stderr, __VA_ARGS__), (void)fputc('\n', stderr), abort())

// New tensors. The numbers are in row-major order.
#define TENSOR(dtype, shape, ...) tensor_from(dtype, shape, (double[]){__VA_ARGS__})
#define FLOATS(shape, ...) TENSOR(TD_FLOAT32, shape, __VA_ARGS__)
#define INDICES(shape, ...) indices_from(shape, (int64_t[]){__VA_ARGS__})
#define VECTOR(...) INDICES(SHAPE(COUNT(((int64_t[]){__VA_ARGS__}))), __VA_ARGS__)
struct td_tensor *tensor_of_zeros(td_dtype dtype, const struct td_shape *shape);
struct td_tensor *tensor_from(td_dtype dtype, const struct td_shape *shape, const double *values);
struct td_tensor *indices_from(const struct td_shape *shape, const int64_t *values);

double element_at(const struct td_tensor *tensor, int64_t at);
void set_element(struct td_tensor *tensor, int64_t at, double value);

struct call {
    struct td_frame frame;
    struct td_arena arena;
    struct td_budget budget;
};

// Starts a call of an op or an initializer, with every argument at its default.
void call_init(struct call *call, const char *op, td_dtype dtype);
void call_fini(struct call *call);

struct td_arg *call_arg(struct call *call, const char *name); // NULL if the op has none such
void give(struct call *call, const char *name, struct td_tensor *tensor); // takes the reference
void give_number(struct call *call, const char *name, int64_t number);

// Checks the call and makes its outputs ready for `run`.
td_status call_prepare(struct call *call);
td_status call_run(struct call *call); // prepares it too

static inline struct td_tensor *call_output(const struct call *call) {
    return call->frame.outputs[0].value.tensor;
}

// Selects instruction set number `isa`, if the processor has it.
bool select_isa(int isa);

int64_t random_below(uint64_t *state, int64_t limit);
