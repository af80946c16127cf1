#include <float.h>
#include <math.h>

#include "assertions.h"

enum { DRAWS = 200000 };

static struct call call;

static void start(const char *type, td_dtype dtype, int64_t rows, int64_t width, int64_t seed) {
    call_init(&call, type, dtype);
    give(&call, "shape", VECTOR(rows, width));
    if (call_arg(&call, "seed"))
        give_number(&call, "seed", seed);
}

static struct td_tensor *finish(void) {
    assert_ok(call_run(&call));
    struct td_tensor *output = td_tensor_ref(call_output(&call));
    call_fini(&call);
    return output;
}

static double uniform_below(double x) {
    return fmin(fmax(x, 0), 1);
}

static double normal_below(double x) {
    return erfc(-x / M_SQRT2) / 2;
}

static double truncated_below(double x) {
    return uniform_below((normal_below(x) - normal_below(-2)) / (1 - 2 * normal_below(-2)));
}

// Logs replay initializers, so what seed -7 gives must never change, on any machine.
static const struct {
    const char *type;
    double (*share_below)(double x);
    double first;
    uint64_t digest; // of the first thousand
} distributions[] = {
    {"uniform", uniform_below, 0x1.7fec603a70ce5p-1, 10232097468481219583U},
    {"normal", normal_below, -0x1.d2b395d84a1fp-3, 5684830752088778684U},
    {"truncated_normal", truncated_below, -0x1.d2b395d84a1fp-3, 6872491904581163396U},
};

START_TEST(draws_follow_their_distribution) {
    enum { BINS = 100 };
    start(distributions[_i].type, TD_FLOAT32, DRAWS, 1, 1);
    struct td_tensor *draws = finish();
    // Each draw is binned with the one before it, which tests independence too.
    int counts[BINS + 1] = {0}, pairs[11][11] = {0}, previous = 0;
    for (int i = 0; i < DRAWS; i++) {
        const int bin = (int)(distributions[_i].share_below(element_at(draws, i)) * BINS);
        counts[bin]++;
        pairs[previous / 10][bin / 10]++;
        previous = bin;
    }
    double singly = 0, in_pairs = 0;
    const double expected = (double)DRAWS / BINS;
    for (int bin = 0; bin < BINS; bin++) {
        const int count = pairs[bin / 10][bin % 10];
        singly += pow(counts[bin] - expected, 2) / expected;
        in_pairs += pow(count - expected, 2) / expected;
    }
    ck_assert_int_eq(counts[BINS], 0);
    ck_assert_double_lt(singly, 150); // chi-squared with 99 degrees of freedom, p < 0.001
    ck_assert_double_lt(in_pairs, 160);
    td_tensor_unref(draws);
}

START_TEST(a_seed_gives_the_pinned_values) {
    start(distributions[_i].type, TD_FLOAT64, 1000, 1, -7);
    struct td_tensor *draws = finish();
    uint64_t digest = 0;
    for (int64_t i = 0; i < draws->count; i++)
        digest = digest * 31 + ((const uint64_t *)draws->data)[i];
    ck_assert_double_eq(element_at(draws, 0), distributions[_i].first);
    ck_assert_uint_eq(digest, distributions[_i].digest);
    start(distributions[_i].type, TD_FLOAT64, 100, 1, -7 + (1LL << 62));
    struct td_tensor *others = finish();
    ck_assert(element_at(others, 0) != element_at(draws, 0));
    td_tensor_unref(draws);
    td_tensor_unref(others);
}

START_TEST(shards_hold_the_rows_of_the_whole_table) {
    enum { ROWS = 601, SHARDS = 3 };
    for (int64_t width = 1; width < 1000; width = width * 5 + 2) {
        start(distributions[_i].type, TD_BFLOAT16, ROWS, width, 5);
        struct td_tensor *whole = finish();
        for (int64_t index = 0; index < SHARDS; index++) {
            const int64_t rows = (ROWS - index + SHARDS - 1) / SHARDS;
            struct td_tensor *expected = tensor_of_zeros(TD_BFLOAT16, SHAPE(rows, width));
            for (int64_t i = 0; i < expected->count; i++)
                set_element(expected, i,
                            element_at(whole, (i / width * SHARDS + index) * width + i % width));
            start(distributions[_i].type, TD_BFLOAT16, rows, width, 5);
            call.frame.shard = (struct td_shard){index, SHARDS, ROWS};
            assert_gives(&call, expected);
        }
        td_tensor_unref(whole);
    }
}

static const struct {
    td_dtype dtype;
    double min, max, lowest, highest; // the last two are what the draws must reach
} ranges[] = {
    {TD_BFLOAT16, 1, 2, 1, 2 - 0x1p-7},
    {TD_FLOAT16, -2, -1, -2, -1 - 0x1p-10},
    {TD_FLOAT16, -0x1p-22, 0, -0x1p-22, -0x1p-24},
    {TD_FLOAT32, 3, 3, 3, 3},
    {TD_FLOAT64, -DBL_MAX, DBL_MAX, -DBL_MAX / 1.01, DBL_MAX / 1.01},
    {TD_INT8, -128, 127, -128, 126},
    {TD_UINT16, 65000, 65535, 65000, 65534},
    {TD_INT64, -0x1p63, 0x1.8p62, -0x1.fp62, 0x1.7p62},
};

START_TEST(uniform_fills_its_range_but_for_max) {
    start("uniform", ranges[_i].dtype, DRAWS, 1, 2);
    give(&call, "min", TENSOR(ranges[_i].dtype, SCALAR, ranges[_i].min));
    give(&call, "max", TENSOR(ranges[_i].dtype, SCALAR, ranges[_i].max));
    struct td_tensor *draws = finish();
    double lowest = INFINITY, highest = -INFINITY;
    for (int i = 0; i < DRAWS; i++) {
        lowest = fmin(lowest, element_at(draws, i));
        highest = fmax(highest, element_at(draws, i));
    }
    ck_assert(ranges[_i].min <= lowest && lowest <= ranges[_i].lowest);
    ck_assert(ranges[_i].highest <= highest && (highest < ranges[_i].max || highest == lowest));
    td_tensor_unref(draws);
}

START_TEST(settings_are_used_and_checked) {
    start("constant", TD_INT16, 1, 3, 0);
    give(&call, "value", TENSOR(TD_INT16, SCALAR, -300));
    assert_gives(&call, TENSOR(TD_INT16, SHAPE(1, 3), -300, -300, -300));
    start("zeros", TD_BOOL, 2, 1, 0);
    assert_gives(&call, TENSOR(TD_BOOL, SHAPE(2, 1), 0, 0));
    start("normal", TD_FLOAT32, 1, 1, -7);
    give(&call, "mean", TENSOR(TD_FLOAT64, SCALAR, 10));
    give(&call, "stddev", TENSOR(TD_FLOAT64, SCALAR, -1));
    assert_fails(call_run(&call), TD_INVALID_ARGUMENT, "stddev = -1");
    give(&call, "stddev", TENSOR(TD_FLOAT64, SCALAR, 3));
    assert_gives(&call, FLOATS(SHAPE(1, 1), 10 + 3 * distributions[1].first));
    start("uniform", TD_INT32, 1, 1, 0);
    give(&call, "min", TENSOR(TD_INT32, SCALAR, 1));
    assert_refuses(&call, "min = 1 is not below max = 1");
    start("uniform", TD_FLOAT32, -1, 1, 0);
    assert_refuses(&call, "negative dimension");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, draws_follow_their_distribution, 0, COUNT(distributions));
    tcase_add_loop_test(tests, a_seed_gives_the_pinned_values, 0, COUNT(distributions));
    tcase_add_loop_test(tests, shards_hold_the_rows_of_the_whole_table, 0, COUNT(distributions));
    tcase_add_loop_test(tests, uniform_fills_its_range_but_for_max, 0, COUNT(ranges));
    tcase_add_test(tests, settings_are_used_and_checked);
}
