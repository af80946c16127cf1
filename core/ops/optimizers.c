// Optimizers. A sparse one steps the rows that its indices pick; a dense one is the same over all.
//
// A rule's tables are the op's variables and its constants the op's scalars and flags, in order.
// Its input is the gradient. Where TensorFlow's sparse and dense kernels treat NaN or infinity
// differently, a rule goes by one more constant, `sparse`.
#include "core/kernels/elementary.h"
#include "core/kernels/rule.h"
#include "core/ops/update.h"

#define SQRT(x) _Generic(x, float : __builtin_sqrtf, double : __builtin_sqrt)(x)
#define POW(x, y) (real) td_pow(x, y, sizeof(real) == sizeof(double) ? TD_DOUBLE : TD_SINGLE)

TD_FLOAT_RULE(gradient_descent, (var), (alpha), { x.var -= input * k.alpha; });

TD_FLOAT_RULE(momentum, (var, accum), (lr, momentum, use_nesterov), {
    x.accum = x.accum * k.momentum + input;
    x.var -= k.use_nesterov ? input * k.lr + x.accum * k.momentum * k.lr : x.accum * k.lr;
});

TD_FLOAT_RULE(adagrad, (var, accum), (lr, update_slots), {
    x.accum = k.update_slots ? x.accum + input * input : x.accum;
    x.var -= input * k.lr / SQRT(x.accum);
});

TD_FLOAT_RULE(adagrad_v2, (var, accum), (lr, epsilon, update_slots), {
    x.accum = k.update_slots ? x.accum + input * input : x.accum;
    x.var -= input * k.lr / (SQRT(x.accum) + k.epsilon);
});

TD_FLOAT_RULE(rms_prop, (var, ms, mom), (lr, rho, momentum, epsilon, use_locking, sparse), {
    const real square = input * input;
    x.ms = k.sparse ? x.ms * k.rho + square * (1 - k.rho) : x.ms + (square - x.ms) * (1 - k.rho);
    x.mom = x.mom * k.momentum + input * k.lr / SQRT(x.ms + k.epsilon);
    x.var -= x.mom;
});

#define CORRECT_BIAS (k.lr = k.lr * SQRT(1 - k.power2) / (1 - k.power1))
// clang-format off
TD_FLOAT_RULE_WITH(adam, CORRECT_BIAS, (var, m, v),
                   (power1, power2, lr, beta1, beta2, epsilon, use_nesterov), {
    x.m += (input - x.m) * (1 - k.beta1);
    x.v += (input * input - x.v) * (1 - k.beta2);
    const real direction = k.use_nesterov ? input * (1 - k.beta1) + k.beta1 * x.m : x.m;
    x.var -= direction * k.lr / (SQRT(x.v) + k.epsilon);
});
// clang-format on

// `power` raises to -lr_power.
#define FTRL_RULE(name, power)                                                                     \
    TD_FLOAT_RULE(name, (var, accum, linear), (lr, l1, l2, lr_power, by_lr, locking, sparse), {    \
        const real factor = k.by_lr ? k.lr : 1;                                                    \
        const real divisor = k.by_lr ? 1 : k.lr;                                                   \
        const real before = power(x.accum);                                                        \
        x.accum += input * input;                                                                  \
        const real after = power(x.accum), l1 = k.l1 * factor;                                     \
        x.linear += input * factor - (after - before) / divisor * x.var;                           \
        const real shrunk = (x.linear < 0 ? -l1 : l1) - x.linear;                                  \
        const real weight = shrunk / (after / divisor + 2 * k.l2 * factor);                        \
        const real size = x.linear < 0 ? -x.linear : x.linear;                                     \
        x.var = (size > l1) | ((k.sparse != 0) & (__builtin_isnan(size) != 0)) ? weight : 0;       \
    })
#define ANY_POWER(accum) POW(accum, -k.lr_power)
FTRL_RULE(ftrl, ANY_POWER);
FTRL_RULE(ftrl_sqrt, SQRT);

// The position of the first parameter of a kind, or -1.
static int find_param(const struct td_op *op, enum td_param_kind kind) {
    for (int i = 0; op->params[i].name; i++) {
        if (op->params[i].kind == kind)
            return i;
    }
    return -1;
}

static td_status check_with(struct td_frame *frame, const struct td_rule *rule, td_error *error) {
    struct td_update_plan plan = {.rule = rule, .input = find_param(frame->op, TD_PARAM_TENSOR)};
    const char *reason = "the shape of var";
    for (int slot = 1; frame->op->params[slot].kind == TD_PARAM_VARIABLE; slot++)
        TD_TRY(td_expect_shape(frame, slot, td_arg_shape(frame, 0), reason, error));
    const int indices = find_param(frame->op, TD_PARAM_INDICES);
    if (indices < 0) {
        td_select_all(frame, 0, &plan.selection);
    } else {
        TD_TRY(td_expect_vector(frame, indices, error));
        TD_TRY(td_select_rows(frame, 0, indices, &plan.selection, error));
        reason = "which is indices.shape + var.shape[1:]";
    }
    TD_TRY(td_expect_shape(frame, plan.input, &plan.selection.shape, reason, error));
    return td_update_prepare(frame, &plan, error);
}

static td_status check_optimizer(struct td_frame *frame, td_error *error) {
    return check_with(frame, frame->op->detail, error);
}

// FTRL's settings, counted from its first scalar.
enum ftrl_setting { FTRL_LR, FTRL_L1, FTRL_L2, FTRL_POWER, FTRL_MULTIPLY };

static int position_of(const struct td_frame *frame, enum ftrl_setting setting) {
    return find_param(frame->op, TD_PARAM_SCALAR) + (int)setting;
}

static double value_of(const struct td_frame *frame, enum ftrl_setting setting) {
    const struct td_arg *arg = &frame->args[position_of(frame, setting)];
    return arg->tensor ? td_scalar_value(arg->tensor) : (double)arg->number;
}

static td_status expect(const struct td_frame *frame, enum ftrl_setting setting, bool holds,
                        const char *expected, td_error *error) {
    if (!holds)
        return td_invalid(error, "%s = %g; expected %s",
                          td_arg_name(frame, position_of(frame, setting)), value_of(frame, setting),
                          expected);
    return TD_OK;
}

static td_status check_ftrl(struct td_frame *frame, td_error *error) {
    const bool is_root = value_of(frame, FTRL_POWER) == -0.5;
    return check_with(frame, is_root ? &td_rule_ftrl_sqrt : &td_rule_ftrl, error);
}

// TensorFlow checks the settings of the sparse op only.
static td_status check_sparse_ftrl(struct td_frame *frame, td_error *error) {
    const double lr = value_of(frame, FTRL_LR);
    TD_TRY(expect(frame, FTRL_LR, lr > 0 || (lr == 0 && value_of(frame, FTRL_MULTIPLY) != 0),
                  "more than 0, or 0 with multiply_linear_by_lr", error));
    TD_TRY(expect(frame, FTRL_L1, value_of(frame, FTRL_L1) >= 0, "0 or more", error));
    TD_TRY(expect(frame, FTRL_L2, value_of(frame, FTRL_L2) >= 0, "0 or more", error));
    TD_TRY(expect(frame, FTRL_POWER, value_of(frame, FTRL_POWER) <= 0, "0 or less", error));
    return check_ftrl(frame, error);
}

// clang-format off
#define VAR {"var", TD_PARAM_VARIABLE, "The weights."}
#define SLOT(name, what) {name, TD_PARAM_VARIABLE, what ", in the shape of var."}
#define SCALAR(name, summary) {name, TD_PARAM_SCALAR, summary}
#define READ_SCALAR(name, summary) {name, TD_PARAM_SCALAR, summary, .inspected = true}
#define FLAG(name, summary, default_) {name, TD_PARAM_FLAG, summary, true, .fallback = (default_)}
#define LR SCALAR("lr", "The learning rate.")
#define SQUARES SLOT("accum", "The sum of squared gradients")
#define UPDATE_SLOTS FLAG("update_slots", "If false, accum is left as it is.", true)
#define NESTEROV FLAG("use_nesterov", "Whether to use Nesterov's momentum.", false)

// Each optimizer's parameters, around those that give its gradient.
#define DENSE(name) {name, TD_PARAM_TENSOR, "The gradient, in the shape of var."}
#define SPARSE(name)                                                                               \
    {name, TD_PARAM_TENSOR, "A row of the gradient for each index."},                              \
    {"indices", TD_PARAM_INDICES, "A vector of row numbers. A repeated row steps each time."}

#define GRADIENT_DESCENT(gradient)                                                                 \
    {VAR, SCALAR("alpha", "The learning rate."), gradient("delta"), TD_USE_LOCKING}
#define MOMENTUM(gradient)                                                                         \
    {VAR, SLOT("accum", "The velocity"), LR, gradient("grad"),                                     \
     SCALAR("momentum", "How much of the velocity remains after a step."), NESTEROV,               \
     TD_USE_LOCKING}
#define ADAGRAD(gradient) {VAR, SQUARES, LR, gradient("grad"), UPDATE_SLOTS, TD_USE_LOCKING}
#define ADAGRAD_V2(gradient)                                                                       \
    {VAR, SQUARES, LR, SCALAR("epsilon", "Added to the root of accum."), gradient("grad"),         \
     UPDATE_SLOTS, TD_USE_LOCKING}
#define RMS_PROP(gradient)                                                                         \
    {VAR, SLOT("ms", "The moving mean of squared gradients"), SLOT("mom", "The velocity"), LR,     \
     SCALAR("rho", "The decay of ms."), SCALAR("momentum", "The decay of mom."),                   \
     SCALAR("epsilon", "Added to ms under the root."), gradient("grad"), TD_USE_LOCKING}
#define ADAM(gradient)                                                                             \
    {VAR, SLOT("m", "The moving mean of gradients"),                                               \
     SLOT("v", "The moving mean of squared gradients"),                                            \
     SCALAR("beta1_power", "beta1 to the power of the step number."),                              \
     SCALAR("beta2_power", "beta2 to the power of the step number."), LR,                          \
     SCALAR("beta1", "The decay of m."), SCALAR("beta2", "The decay of v."),                       \
     SCALAR("epsilon", "Added to the root of v."), gradient("grad"), NESTEROV, TD_USE_LOCKING}
#define FTRL(gradient)                                                                             \
    {VAR, SQUARES, SLOT("linear", "The linear term"), gradient("grad"),                            \
     READ_SCALAR("lr", "The learning rate."),                                                      \
     READ_SCALAR("l1", "The strength of L1 regularisation."),                                      \
     READ_SCALAR("l2", "The strength of L2 regularisation."),                                      \
     READ_SCALAR("lr_power", "The power of accum that scales the learning rate, usually -0.5."),   \
     FLAG("multiply_linear_by_lr", "Whether linear is kept multiplied by lr.", false),             \
     TD_USE_LOCKING}

#define STEPS_ALL                                                                                  \
    .dtypes = TD_FLOATS, .outputs = {{"out", TD_OUTPUT_VARIABLE}}, .run = td_update_run
#define STEPS_ROWS STEPS_ALL, .touch = td_update_touch
#define BY(rule) .detail = &(rule), .check = check_optimizer

static const struct td_op ops[] = {
    {
        .name = "ApplyGradientDescent",
        .summary = "Takes a step of gradient descent.",
        .example = TD_JSON({"var": "w", "alpha": 0.1, "delta": [[1, -1], [2, 0], [0, 3]]}),
        .params = GRADIENT_DESCENT(DENSE),
        BY(td_rule_gradient_descent),
        STEPS_ALL,
    },
    {
        .name = "SparseApplyGradientDescent",
        .summary = "Takes a step of gradient descent on some rows.",
        .example = TD_JSON({"var": "w", "alpha": 0.1, "delta": [[1, -1]], "indices": [2]}),
        .params = GRADIENT_DESCENT(SPARSE),
        BY(td_rule_gradient_descent),
        STEPS_ROWS,
    },
    {
        .name = "ApplyMomentum",
        .summary = "Takes a step of gradient descent with momentum.",
        .example = TD_JSON({"var": "w", "accum": "m", "lr": 0.1, "momentum": 0.9,
                            "grad": [[1, -1], [2, 0], [0, 3]]}),
        .params = MOMENTUM(DENSE),
        BY(td_rule_momentum),
        STEPS_ALL,
    },
    {
        .name = "SparseApplyMomentum",
        .summary = "Takes a step of gradient descent with momentum on some rows.",
        .example = TD_JSON({"var": "w", "accum": "m", "lr": 0.1, "momentum": 0.9,
                            "grad": [[1, -1]], "indices": [2]}),
        .params = MOMENTUM(SPARSE),
        BY(td_rule_momentum),
        STEPS_ROWS,
    },
    {
        .name = "ApplyAdagrad",
        .summary = "Takes a step of Adagrad.",
        .example = TD_JSON({"var": "w", "accum": "accum", "lr": 0.1,
                            "grad": [[1, -1], [2, 0], [0, 3]]}),
        .params = ADAGRAD(DENSE),
        BY(td_rule_adagrad),
        STEPS_ALL,
    },
    {
        .name = "SparseApplyAdagrad",
        .summary = "Takes a step of Adagrad on some rows.",
        .example = TD_JSON({"var": "w", "accum": "accum", "lr": 0.1, "grad": [[1, -1]],
                            "indices": [2]}),
        .params = ADAGRAD(SPARSE),
        BY(td_rule_adagrad),
        STEPS_ROWS,
    },
    {
        .name = "ApplyAdagradV2",
        .summary = "Takes a step of Adagrad with an epsilon.",
        .example = TD_JSON({"var": "w", "accum": "accum", "lr": 0.1, "epsilon": 1e-7,
                            "grad": [[1, -1], [2, 0], [0, 3]]}),
        .params = ADAGRAD_V2(DENSE),
        BY(td_rule_adagrad_v2),
        STEPS_ALL,
    },
    {
        .name = "SparseApplyAdagradV2",
        .summary = "Takes a step of Adagrad with an epsilon on some rows.",
        .example = TD_JSON({"var": "w", "accum": "accum", "lr": 0.1, "epsilon": 1e-7,
                            "grad": [[1, -1]], "indices": [2]}),
        .params = ADAGRAD_V2(SPARSE),
        BY(td_rule_adagrad_v2),
        STEPS_ROWS,
    },
    {
        .name = "ApplyRMSProp",
        .summary = "Takes a step of RMSProp.",
        .example = TD_JSON({"var": "w", "ms": "v", "mom": "m", "lr": 0.1, "rho": 0.9,
                            "momentum": 0, "epsilon": 1e-7, "grad": [[1, -1], [2, 0], [0, 3]]}),
        .params = RMS_PROP(DENSE),
        BY(td_rule_rms_prop),
        STEPS_ALL,
    },
    {
        .name = "SparseApplyRMSProp",
        .summary = "Takes a step of RMSProp on some rows.",
        .example = TD_JSON({"var": "w", "ms": "v", "mom": "m", "lr": 0.1, "rho": 0.9,
                            "momentum": 0, "epsilon": 1e-7, "grad": [[1, -1]], "indices": [2]}),
        .params = RMS_PROP(SPARSE),
        BY(td_rule_rms_prop),
        STEPS_ROWS,
    },
    {
        .name = "ApplyAdam",
        .summary = "Takes a step of Adam.",
        .example = TD_JSON({"var": "w", "m": "m", "v": "v", "beta1_power": 0.9,
                            "beta2_power": 0.999, "lr": 0.1, "beta1": 0.9, "beta2": 0.999,
                            "epsilon": 1e-7, "grad": [[1, -1], [2, 0], [0, 3]]}),
        .params = ADAM(DENSE),
        BY(td_rule_adam),
        STEPS_ALL,
    },
    {
        .name = "SparseApplyAdam",
        .summary = "Takes a step of Adam on some rows.",
        .example = TD_JSON({"var": "w", "m": "m", "v": "v", "beta1_power": 0.9,
                            "beta2_power": 0.999, "lr": 0.1, "beta1": 0.9, "beta2": 0.999,
                            "epsilon": 1e-7, "grad": [[1, -1]], "indices": [2]}),
        .params = ADAM(SPARSE),
        BY(td_rule_adam),
        STEPS_ROWS,
    },
    {
        .name = "ApplyFtrl",
        .summary = "Takes a step of FTRL-Proximal.",
        .example = TD_JSON({"var": "w", "accum": "accum", "linear": "m", "lr": 0.1, "l1": 0.01,
                            "l2": 0, "lr_power": -0.5, "grad": [[1, -1], [2, 0], [0, 3]]}),
        .params = FTRL(DENSE),
        .check = check_ftrl,
        STEPS_ALL,
    },
    {
        .name = "SparseApplyFtrl",
        .summary = "Takes a step of FTRL-Proximal on some rows.",
        .example = TD_JSON({"var": "w", "accum": "accum", "linear": "m", "lr": 0.1, "l1": 0.01,
                            "l2": 0, "lr_power": -0.5, "grad": [[1, -1]], "indices": [2]}),
        .params = FTRL(SPARSE),
        .check = check_sparse_ftrl,
        STEPS_ROWS,
    },
};
// clang-format on

TD_FAMILY(td_optimizer_ops, "Optimizers", ops);
