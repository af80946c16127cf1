// An input is a string of choices that makes a few requests to one store. Each call starts as its
// op's example, which is valid, and has any of its operands changed. Zeros change nothing.
#include "support/fuzz.h"
#include "support/trial.h"

enum { MAX_REQUESTS = 6, MAX_CALLS = 4, MAX_ELEMENTS = 4096 };

struct choices {
    const uint8_t *at;
    const uint8_t *end;
    td_dtype dtype; // of the store's floats
};

static unsigned choose(struct choices *choices, unsigned count) {
    return choices->at < choices->end ? *choices->at++ % count : 0;
}

static int64_t choose_number(struct choices *choices) {
    static const int64_t edges[] = {
        INT64_MIN, INT64_MIN + 1,    INT32_MIN,        255,           4097,      1 << 24,
        INT32_MAX, INT64_C(1) << 32, INT64_C(1) << 59, INT64_MAX - 1, INT64_MAX,
    };
    const unsigned choice = choose(choices, 256);
    if (choice < 192)
        return choice % 8;
    if (choice < 240)
        return choice < 224 ? -1 - (int)choice % 4 : (int)choose(choices, 256);
    return edges[choice % (sizeof edges / sizeof *edges)];
}

static td_dtype choose_dtype(struct choices *choices, td_dtype usual) {
    const unsigned choice = choose(choices, 64);
    return choice >= TD_FLOAT16 && choice < TD_DTYPE_END ? (td_dtype)choice : usual;
}

// A few names are the examples' own, and the others start out free.
static const char *choose_name(struct choices *choices) {
    static const char *const names[] = {"w", "x", "y", "z", "accum", "list", "m", "v"};
    return names[choose(choices, sizeof names / sizeof *names)];
}

static struct td_shape choose_shape(struct choices *choices) {
    const unsigned rank = choose(choices, 256);
    struct td_shape shape = {(int)(rank < 240 ? rank % 4 : rank - 239)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = choose_number(choices);
    return shape;
}

// NULL if the shape is too large. Floats get small integers' bits, so also NaNs and subnormals.
static struct td_tensor *choose_tensor(struct choices *choices, td_dtype dtype,
                                       const struct td_shape *shape) {
    const size_t size = td_dtype_size(dtype);
    struct td_tensor *tensor;
    size_t bytes;
    if (td_tensor_measure(dtype, shape, &bytes, &error) != TD_OK || bytes > MAX_ELEMENTS * size)
        return NULL;
    require_ok(td_tensor_create(dtype, shape, &tensor, &error));
    for (int64_t i = 0; i < tensor->count; i++)
        memcpy((char *)tensor->data + i * size, &(int64_t){i < 16 ? choose_number(choices) : 1},
               size);
    td_tensor_normalize(tensor);
    return tensor;
}

static struct td_list *choose_list(struct choices *choices, td_dtype dtype) {
    struct td_shape pattern = choose_shape(choices);
    for (int axis = 0; axis < pattern.rank; axis++)
        pattern.dims[axis] = pattern.dims[axis] < 0 ? TD_UNKNOWN : pattern.dims[axis];
    pattern.rank = choose(choices, 4) == 1 ? TD_UNKNOWN : pattern.rank;
    struct td_list *list;
    require_ok(td_list_create(dtype, &pattern, choose(choices, 5), &list, &error));
    for (int64_t i = 0; i < list->length; i++) {
        const struct td_shape shape =
            pattern.rank == TD_UNKNOWN || choose(choices, 2) ? choose_shape(choices) : pattern;
        if (td_shape_matches(&pattern, &shape))
            td_list_exchange(list, i, choose_tensor(choices, dtype, &shape));
    }
    return list;
}

static void choose_attribute(struct choices *choices, const struct td_param *param,
                             struct td_operand *operand) {
    unsigned count = 0;
    while (param->choices && param->choices[count])
        count++;
    operand->has_number = true;
    operand->number = param->kind == TD_PARAM_DTYPE ? choose_dtype(choices, choices->dtype)
                                                    : choose(choices, count ? count : 2);
}

static void change_operand(struct choices *choices, const struct td_param *param,
                           struct td_operand *operand) {
    enum { KEEP, OMIT, NAME, LIST, TENSOR, SAME_SHAPE, CHANGES };
    const unsigned change = choose(choices, 2 * CHANGES);
    if (change == KEEP || change >= CHANGES)
        return;
    struct td_shape shape =
        operand->value.tensor ? operand->value.tensor->shape : (struct td_shape){0};
    td_value_unref(operand->value);
    *operand = (struct td_operand){0};
    const td_dtype usual = td_param_is_index(param) ? TD_INT64 : choices->dtype;
    if (change == OMIT)
        return;
    if (td_param_is_attribute(param)) {
        choose_attribute(choices, param, operand);
    } else if (change == NAME) {
        operand->name = choose_name(choices);
    } else if (change == LIST) {
        operand->value.list = choose_list(choices, choose_dtype(choices, usual));
    } else {
        shape = change == TENSOR ? choose_shape(choices) : shape;
        operand->value.tensor = choose_tensor(choices, choose_dtype(choices, usual), &shape);
    }
}

static size_t op_count(void) {
    size_t count = 1;
    while (op_at(count))
        count++;
    return count;
}

// The request borrows from `body`.
static void choose_ops(struct choices *choices, struct td_buffer *body,
                       struct td_request *request) {
    const unsigned count = 1 + choose(choices, MAX_CALLS);
    td_buffer_add_text(body, "{\"ops\":[");
    for (unsigned i = 0; i < count; i++) {
        const struct td_op *op = op_at(choose(choices, (unsigned)op_count()));
        td_buffer_add_format(body, "%s{\"op\":\"%s\",%s", i ? "," : "", op->name, op->example + 1);
    }
    td_buffer_add_text(body, "]}");
    pad(body);
    require_ok(td_decode_batch(&(struct td_body){body->data, body->length}, request, &error));
    request->is_batch = count > 1;
    for (struct td_call *call = request->calls; call < request->calls + count; call++) {
        for (int i = 0; call->op->params[i].name; i++)
            change_operand(choices, &call->op->params[i], &call->operands[i]);
        if (choose(choices, 4) == 1) {
            call->store_as = choose_name(choices);
            call->if_exists = (enum td_if_exists)choose(choices, 3);
        }
    }
}

// A PUT, or else a GET or DELETE.
static void choose_route(struct choices *choices, struct td_request *request) {
    const struct td_shape shape = choose_shape(choices);
    const td_dtype dtype = choose_dtype(choices, choices->dtype);
    const unsigned kind = choose(choices, 4);
    const struct td_value value = {kind == 0 ? choose_tensor(choices, dtype, &shape) : NULL,
                                   kind == 1 ? choose_list(choices, dtype) : NULL};
    const bool puts = td_value_exists(value);
    require_ok(td_request_add_calls(request, 1, &error));
    struct td_call *call = request->calls;
    const struct td_op *op = puts ? &td_op_put : kind == 2 ? &td_op_delete : &td_op_get;
    require_ok(td_call_init(call, op, &request->arena, &error));
    call->operands->value = value;
    *(puts ? &call->store_as : &call->operands->name) = choose_name(choices);
    call->if_exists = puts ? (enum td_if_exists)(2 - choose(choices, 3)) : TD_IF_EXISTS_FAIL;
}

static void choose_conditions(struct choices *choices, struct trial *trial,
                              struct td_request *request) {
    const unsigned flags = choose(choices, 256);
    trial->terms = (struct td_terms){
        .budget = flags & 1 ? (struct td_budget){choose(choices, 256) << 8} : TD_UNLIMITED,
        .max_result_bytes = flags & 2 ? choose(choices, 256) : 0,
        .as_text = flags & 4,
        .streams = flags & 8,
    };
    trial->failing_allocation = flags & 16 ? choose(choices, 32) : 0;
    trial->failing_journal = flags & 32;
    request->idempotency.key = flags & 64 ? choose_name(choices) : NULL;
    request->if_match = flags & 128 ? "*" : NULL;
    request->returns = (enum td_return)choose(choices, 3);
}

void fuzz_one(const char *text, size_t length) {
    struct choices choices = {(const uint8_t *)text, (const uint8_t *)text + length};
    choices.dtype = choose_dtype(&choices, TD_FLOAT32);
    struct trial trial;
    trial_init(&trial, choices.dtype);
    for (int i = 0; i < MAX_REQUESTS && choices.at < choices.end; i++) {
        struct td_buffer body = {0};
        struct td_request request = {0};
        if (choose(&choices, 4) == 1)
            choose_route(&choices, &request);
        else
            choose_ops(&choices, &body, &request);
        choose_conditions(&choices, &trial, &request);
        request.idempotency.fingerprint[0] = (uint8_t)i; // no two requests are the same
        trial_run(&trial, &request);
        td_request_fini(&request);
        td_buffer_fini(&body);
    }
    trial_fini(&trial);
}

// Each op's example, alone and before another's.
void fuzz_seeds(fuzz_seed_taker *add) {
    for (size_t i = 0; op_at(i); i++) {
        add((char[24]){0, 0, 0, (char)i}, 24);
        add((char[48]){(char)(i % TD_DTYPE_END), 0, 1, (char)i, (char)(i * 7)}, 48);
    }
}
