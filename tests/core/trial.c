#include "trial.h"

#include <string.h>

enum values { ORDINARY, SPECIAL_ELEMENTS, SPECIAL_SCALARS };

static enum values values_of(const struct trial *trial) {
    return (enum values)(trial->number / WIDTHS);
}

// These leave every kind of tail after the whole vectors.
int64_t trial_width(const struct trial *trial) {
    static const int64_t widths[WIDTHS] = {0, 1, 2, 3, 5, 8, 16, 23, 37, 64, 131, 1100};
    return widths[trial->number % WIDTHS];
}

static bool named(const char *name, const char *part) {
    return strstr(name, part) != NULL;
}

// A field of bits that is at one of its ends, or next to one, or anywhere.
static uint64_t extreme_field(int bits, uint64_t *state) {
    const uint64_t most = (1ULL << bits) - 1;
    const uint64_t fields[] = {0, 0, 1, most - 1, most, most, next_random(state) & most};
    return fields[random_below(state, COUNT(fields))];
}

// Of either sign: zeros, subnormals, infinities, quiet and signalling NaNs, and numbers that
// overflow. For integers, the ends of the range and the neighbours of zero.
static uint64_t special_bits(td_dtype dtype, uint64_t *state) {
    static const int exponent_bits[TD_DTYPE_END] = {
        [TD_FLOAT16] = 5, [TD_BFLOAT16] = 8, [TD_FLOAT32] = 8, [TD_FLOAT64] = 11};
    const int low_bits = 8 * (int)td_dtype_size(dtype) - 1 - exponent_bits[dtype];
    uint64_t bits = (uint64_t)random_below(state, 2);
    if (exponent_bits[dtype])
        bits = bits << exponent_bits[dtype] | extreme_field(exponent_bits[dtype], state);
    return bits << low_bits | extreme_field(low_bits, state);
}

// An integer is never zero, which it could not divide by.
static void set_bits(struct td_tensor *tensor, int64_t at, uint64_t bits) {
    const size_t size = td_dtype_size(tensor->dtype);
    if (td_dtype_is(tensor->dtype, TD_INTEGERS) && bits << (64 - 8 * size) == 0)
        bits = 1;
    memcpy((char *)tensor->data + (size_t)at * size, &bits, size);
}

static struct td_tensor *random_tensor(const struct trial *trial, const struct td_shape *shape,
                                       uint64_t *state) {
    struct td_tensor *tensor = tensor_of_zeros(trial->dtype, shape);
    for (int64_t i = 0; i < tensor->count; i++) {
        const uint64_t bits = next_random(state);
        if (trial->dtype == TD_BOOL)
            set_bits(tensor, i, bits & 1);
        else if (values_of(trial) != ORDINARY && bits >> 63)
            set_bits(tensor, i, special_bits(trial->dtype, state));
        else if (td_dtype_is(trial->dtype, TD_FLOATS))
            set_element(tensor, i, (double)(bits % 100000) / 1e4 - 1);
        else
            set_bits(tensor, i, bits);
    }
    return tensor;
}

// A scalar that the op inspects gets an ordinary value, since others may be refused.
static struct td_tensor *made_up_scalar(const struct trial *trial, const struct td_param *param,
                                        uint64_t *state) {
    const td_dtype dtype = param->kind == TD_PARAM_REAL ? TD_FLOAT64 : trial->dtype;
    double value = (double)(1 + random_below(state, 999)) / 1000;
    if (named(param->name, "lr_power"))
        value = random_below(state, 2) ? -0.5 : -value;
    if (strcmp(param->name, "max") == 0)
        value += 1;
    struct td_tensor *scalar =
        TENSOR(dtype, SCALAR, td_dtype_is(dtype, TD_FLOATS) ? value : 60 * value);
    if (values_of(trial) == SPECIAL_SCALARS && !param->inspected && dtype != TD_BOOL &&
        random_below(state, 3) == 0)
        set_bits(scalar, 0, special_bits(dtype, state));
    return scalar;
}

static struct td_tensor *made_up_indices(const struct trial *trial, const char *name) {
    if (named(name, "segment_ids"))
        return VECTOR(0, 0, 0, 2, 3, 3);
    if (named(name, "indices"))
        return INDICES(named(trial->op->name, "Nd") ? SHAPE(PICKS, 1) : SHAPE(PICKS), 7, 2, 3, 7, 0,
                       8);
    if (named(name, "begin"))
        return VECTOR(1, -1);
    if (named(name, "end"))
        return VECTOR(PICKS + 1, INT64_MIN);
    if (named(name, "strides"))
        return VECTOR(1, -1);
    return strcmp(name, "shape") == 0 ? VECTOR(ROWS, trial_width(trial)) : NULL;
}

static struct td_shape made_up_shape(const struct trial *trial, struct call *call, int param) {
    const char *name = trial->op->params[param].name;
    const int64_t width = trial_width(trial);
    if (named(name, "diagonal"))
        return *SHAPE(width < ROWS ? width : ROWS);
    const bool has_rows = call_arg(call, "indices") || call_arg(call, "begin");
    if (call_arg(call, "input_handle") && !has_rows)
        return *SHAPE(width);
    const bool is_table = trial->op->params[param].kind == TD_PARAM_VARIABLE ||
                          (param == 0 && !named(name, "tensor"));
    return *SHAPE(is_table || !has_rows ? ROWS : PICKS, width);
}

static struct td_list *made_up_list(const struct trial *trial, uint64_t *state) {
    struct td_list *list;
    td_error error;
    if (td_list_create(trial->dtype, SHAPE(trial_width(trial)), ROWS, &list, &error) != TD_OK)
        abort_test("%s", error.message);
    for (int i = 1; i < ROWS; i++)
        td_list_exchange(list, i, random_tensor(trial, &list->element_shape, state));
    return list;
}

void make_up(const struct trial *trial, struct call *call) {
    uint64_t state = (uint64_t)trial->dtype * 100 + (uint64_t)trial->number;
    call_init(call, trial->op->name, trial->dtype);
    if (values_of(trial) == SPECIAL_SCALARS)
        call->frame.shard = (struct td_shard){.index = 1, .count = 3};
    for (int i = 0; trial->op->params[i].name; i++) {
        const struct td_param *param = &trial->op->params[i];
        struct td_arg *arg = &call->frame.args[i];
        if (param->kind == TD_PARAM_TENSOR || param->kind == TD_PARAM_VARIABLE) {
            const struct td_shape shape = made_up_shape(trial, call, i);
            arg->tensor = random_tensor(trial, &shape, &state);
        } else if (param->kind == TD_PARAM_SCALAR || param->kind == TD_PARAM_REAL) {
            if (!param->optional || values_of(trial) != ORDINARY)
                arg->tensor = made_up_scalar(trial, param, &state);
        } else if (param->kind == TD_PARAM_INDICES) {
            arg->tensor = made_up_indices(trial, param->name);
        } else if (param->kind == TD_PARAM_LIST) {
            arg->list = made_up_list(trial, &state);
        } else if (param->kind == TD_PARAM_FLAG) {
            arg->number = random_below(&state, 2);
        } else if (named(param->name, "seed")) {
            arg->number = (int64_t)next_random(&state);
        }
    }
}
