// Ops that fill a new variable. A random element depends only on the seed and on its position in
// the whole table, so that shards agree with it.
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "core/ops/family.h"
#include "core/ops/strided.h"

enum { DTYPE, SHAPE };
enum { VALUE = 2 };
enum { LOW = 2, HIGH, SEED };
enum { MEAN = 2, STDDEV };
enum { BLOCK = 512 }; // elements drawn at a time

static td_status check_shape(struct td_frame *frame, td_error *error) {
    struct td_shape shape = {0};
    TD_TRY(td_expect_vector(frame, SHAPE, error));
    const int64_t rank = frame->args[SHAPE].tensor->count;
    if (rank > TD_MAX_RANK)
        return td_invalid(error, "shape has %" PRId64 " dimensions; expected at most %d", rank,
                          TD_MAX_RANK);
    TD_TRY(td_shape_append(&shape, td_arg_indices(frame, SHAPE), rank, error));
    td_frame_declare(frame, 0, frame->dtype, &shape);
    return TD_OK;
}

static void run_constant(const struct td_frame *frame) {
    const struct td_tensor *output = frame->outputs[0].value.tensor;
    td_fill(output->data, output->bytes, frame->args[VALUE].tensor);
}

struct distribution {
    // Fills `count` elements, given their positions.
    void (*draw)(const struct td_frame *frame, void *to, const uint64_t *positions, int count);
    struct td_rescaling rescaling; // for floats
    uint64_t lowest, range;        // for integers
};

static void draw_bits(const struct td_frame *frame, uint32_t stream, uint64_t *bits,
                      const uint64_t *positions, int count) {
    td_kernels()->draw_bits(bits, positions, count,
                            (struct td_sequence){frame->args[SEED].number, stream});
}

static void store(const struct td_frame *frame, void *to, const double *values, int count) {
    const struct distribution *distribution = frame->plan;
    td_kernels()->store_rescaled(to, frame->dtype, values, count, &distribution->rescaling);
}

static void draw_integers(const struct td_frame *frame, void *to, const uint64_t *positions,
                          int count) {
    const struct distribution *distribution = frame->plan;
    const size_t size = td_dtype_size(frame->dtype);
    uint64_t bits[BLOCK];
    draw_bits(frame, 0, bits, positions, count);
    for (int i = 0; i < count; i++)
        bits[i] = distribution->lowest +
                  (uint64_t)((unsigned __int128)bits[i] * distribution->range >> 64);
    // The low bytes of each come first.
    td_copy_strided(
        to, bits,
        &(struct td_strided){size, .rank = 1, .axes = {{count, (ptrdiff_t)size, sizeof *bits}}});
}

static void draw_uniform(const struct td_frame *frame, void *to, const uint64_t *positions,
                         int count) {
    uint64_t bits[BLOCK];
    double values[BLOCK];
    draw_bits(frame, 0, bits, positions, count);
    td_kernels()->make_uniform(values, bits, count);
    store(frame, to, values, count);
}

static void draw_standard_normal(const struct td_frame *frame, uint32_t stream, double *values,
                                 const uint64_t *positions, int count) {
    uint64_t bits[BLOCK];
    draw_bits(frame, stream, bits, positions, count);
    td_kernels()->make_normal(values, bits, count);
}

static void draw_normal(const struct td_frame *frame, void *to, const uint64_t *positions,
                        int count) {
    double values[BLOCK];
    draw_standard_normal(frame, 0, values, positions, count);
    store(frame, to, values, count);
}

// Draws again, from the next stream, for each value that is two deviations out or more.
static void draw_within_two(const struct td_frame *frame, uint32_t stream, double *values,
                            const uint64_t *positions, int count) {
    int16_t places[BLOCK] = {0};
    int outliers = 0;
    draw_standard_normal(frame, stream, values, positions, count);
    for (int i = 0; i < count; i++) {
        places[outliers] = (int16_t)i;
        outliers += fabs(values[i]) >= 2;
    }
    if (outliers == 0)
        return;
    uint64_t again[BLOCK];
    double redrawn[BLOCK];
    for (int i = 0; i < outliers; i++)
        again[i] = positions[places[i]];
    draw_within_two(frame, stream + 1, redrawn, again, outliers);
    for (int i = 0; i < outliers; i++)
        values[places[i]] = redrawn[i];
}

static void draw_truncated_normal(const struct td_frame *frame, void *to, const uint64_t *positions,
                                  int count) {
    double values[BLOCK];
    draw_within_two(frame, 0, values, positions, count);
    store(frame, to, values, count);
}

static void run_random(const struct td_frame *frame) {
    const struct distribution *distribution = frame->plan;
    const struct td_tensor *output = frame->outputs[0].value.tensor;
    const struct td_shard *shard = &frame->shard;
    const uint64_t width =
        (uint64_t)(shard->count > 1 ? td_shape_product(&output->shape, 1, output->shape.rank)
                                    : output->count);
    uint64_t row = shard->count > 1 ? (uint64_t)shard->index : 0, column = 0;
    for (int64_t done = 0; done < output->count; done += BLOCK) {
        const uint64_t count = (uint64_t)MIN(output->count - done, BLOCK);
        uint64_t positions[BLOCK];
        for (uint64_t filled = 0; filled < count;) {
            const uint64_t length = MIN(count - filled, width - column);
            for (uint64_t i = 0; i < length; i++)
                positions[filled + i] = row * width + column + i;
            filled += length;
            column += length;
            if (column == width) {
                column = 0;
                row += (uint64_t)shard->count;
            }
        }
        distribution->draw(frame, (char *)output->data + (size_t)done * td_dtype_size(frame->dtype),
                           positions, (int)count);
    }
}

static td_status prepare(struct td_frame *frame, const struct distribution *distribution,
                         td_error *error) {
    enum { DRAWING_COST = 8 }; // against copying as many bytes
    size_t bytes;
    TD_TRY(check_shape(frame, error));
    TD_TRY(td_tensor_measure(frame->dtype, &frame->outputs[0].shape, &bytes, error));
    TD_TRY(td_spend_each(frame, DRAWING_COST, bytes));
    return td_keep_plan(frame, distribution, sizeof *distribution, error);
}

// Sign-extended if the dtype is signed.
static uint64_t integer_bound(const struct td_frame *frame, int arg) {
    const struct td_tensor *given = frame->args[arg].tensor;
    if (!given)
        return (uint64_t)frame->op->params[arg].fallback;
    uint64_t bits = 0;
    memcpy(&bits, given->data, given->bytes);
    const uint64_t sign = td_dtype_is(given->dtype, TD_SIGNED) ? 1ULL << (8 * given->bytes - 1) : 0;
    return (bits ^ sign) - sign;
}

static td_status check_uniform_integers(struct td_frame *frame, td_error *error) {
    const uint64_t low = integer_bound(frame, LOW), high = integer_bound(frame, HIGH);
    if (td_dtype_is(frame->dtype, TD_SIGNED) && (int64_t)low >= (int64_t)high)
        return td_invalid(error, "min = %" PRId64 " is not below max = %" PRId64, (int64_t)low,
                          (int64_t)high);
    if (td_dtype_is(frame->dtype, TD_UNSIGNED) && low >= high)
        return td_invalid(error, "min = %" PRIu64 " is not below max = %" PRIu64, low, high);
    return prepare(frame, &(struct distribution){draw_integers, .lowest = low, .range = high - low},
                   error);
}

static double real_value(const struct td_frame *frame, int arg) {
    const struct td_tensor *given = frame->args[arg].tensor;
    return given ? td_scalar_value(given) : (double)frame->op->params[arg].fallback;
}

// The greatest number of a float dtype below `value`, which is one of that dtype's.
static double next_below(double value, td_dtype dtype) {
    static const struct {
        int digits, least_exponent;
    } formats[] = {[TD_FLOAT16] = {11, -24},
                   [TD_BFLOAT16] = {8, -133},
                   [TD_FLOAT32] = {24, -149},
                   [TD_FLOAT64] = {53, -1074}};
    int exponent;
    (void)frexp(nextafter(value, -INFINITY), &exponent);
    return value - ldexp(1, MAX(exponent - formats[dtype].digits, formats[dtype].least_exponent));
}

static td_status check_uniform(struct td_frame *frame, td_error *error) {
    if (td_dtype_is(frame->dtype, TD_INTEGERS))
        return check_uniform_integers(frame, error);
    const double low = real_value(frame, LOW), high = real_value(frame, HIGH);
    if (!isfinite(low) || !isfinite(high) || low > high)
        return td_invalid(error, "min = %g and max = %g; expected finite numbers in that order",
                          low, high);
    // Halves, since the whole range may overflow. Rounding must not reach max.
    const struct td_rescaling rescaling = {low / 2 + high / 2, high / 2 - low / 2, low,
                                           MAX(low, next_below(high, frame->dtype))};
    return prepare(frame, &(struct distribution){draw_uniform, rescaling}, error);
}

static td_status check_normal(struct td_frame *frame, td_error *error) {
    const double mean = real_value(frame, MEAN), stddev = real_value(frame, STDDEV);
    if (!isfinite(mean))
        return td_invalid(error, "mean = %g; expected a finite number", mean);
    if (!isfinite(stddev) || stddev < 0)
        return td_invalid(error, "stddev = %g; expected a finite number, 0 or more", stddev);
    struct distribution distribution = *(const struct distribution *)frame->op->detail;
    distribution.rescaling = (struct td_rescaling){mean, stddev, -INFINITY, INFINITY};
    return prepare(frame, &distribution, error);
}

// clang-format off
#define TARGET                                                                                     \
    {"dtype", TD_PARAM_DTYPE, "The variable's dtype."},                                            \
    {"shape", TD_PARAM_INDICES, "The variable's shape."}
#define SETTING(name, kind, summary, default_)                                                     \
    {name, kind, summary, .optional = true, .inspected = true, .fallback = (default_)}
#define SEED_PARAM                                                                                 \
    SETTING("seed", TD_PARAM_INTEGER,                                                              \
            "The same seed gives the same values everywhere. Random by default.", TD_NO_DEFAULT)

#define BELL(draw)                                                                                 \
    .dtypes = TD_FLOATS,                                                                           \
    .params = {TARGET, SETTING("mean", TD_PARAM_REAL, "The centre.", 0),                           \
               SETTING("stddev", TD_PARAM_REAL, "The standard deviation.", 1), SEED_PARAM},        \
    .outputs = {{"output"}}, .detail = &(const struct distribution){draw}, .check = check_normal,  \
    .run = run_random

static const struct td_op ops[TD_INITIALIZER_COUNT] = {
    {
        .name = "zeros",
        .summary = "Zeros, or false.",
        .example = TD_JSON({"dtype": "float32", "shape": [3, 2]}),
        .dtypes = TD_ALL_DTYPES,
        .params = {TARGET},
        .outputs = {{"output"}},
        .check = check_shape,
        .run = run_constant,
    },
    {
        .name = "constant",
        .summary = "One value throughout.",
        .example = TD_JSON({"dtype": "float32", "shape": [3, 2], "value": 0.1}),
        .dtypes = TD_ALL_DTYPES,
        .params = {TARGET, {"value", TD_PARAM_SCALAR, "The value."}},
        .outputs = {{"output"}},
        .check = check_shape,
        .run = run_constant,
    },
    {
        .name = "uniform",
        .summary = "Random numbers, spread evenly over [min, max).",
        .example = TD_JSON({"dtype": "float32", "shape": [3, 2], "min": -1, "max": 1, "seed": 7}),
        .dtypes = TD_NUMBERS,
        .params = {TARGET, SETTING("min", TD_PARAM_SCALAR, "The lowest value; 0 by default.", 0),
                   SETTING("max", TD_PARAM_SCALAR, "The bound above all values; 1 by default.", 1),
                   SEED_PARAM},
        .outputs = {{"output"}},
        .check = check_uniform,
        .run = run_random,
    },
    {
        .name = "normal",
        .summary = "Random numbers from a normal distribution.",
        .example = TD_JSON({"dtype": "float32", "shape": [3, 2], "stddev": 0.1, "seed": 7}),
        BELL(draw_normal),
    },
    {
        .name = "truncated_normal",
        .summary = "Normal random numbers, drawn again if two deviations or more from the mean.",
        .example = TD_JSON({"dtype": "float32", "shape": [3, 2], "stddev": 0.1, "seed": 7}),
        BELL(draw_truncated_normal),
    },
};
// clang-format on

TD_FAMILY(td_initializers, "Initializers", ops);
