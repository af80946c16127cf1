#include "assertions.h"

#include <math.h>

void assert_tensor(const struct td_tensor *tensor, struct td_tensor *expected) {
    ck_assert_ptr_nonnull(tensor);
    ck_assert_int_eq(tensor->dtype, expected->dtype);
    ck_assert_msg(td_shape_equal(&tensor->shape, &expected->shape), "the shape is %s, not %s",
                  TD_SHAPE_TEXT(&tensor->shape), TD_SHAPE_TEXT(&expected->shape));
    const double tolerance = td_dtype_is(tensor->dtype, TD_FLOATS) ? 1e-6 : 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        const double got = element_at(tensor, i), wanted = element_at(expected, i);
        const bool close = got == wanted || fabs(got - wanted) < tolerance * fabs(wanted);
        if (isnan(wanted) ? !isnan(got) : !close || !signbit(got) != !signbit(wanted))
            ck_abort_msg("element %jd is %.9g, not %.9g", (intmax_t)i, got, wanted);
    }
    td_tensor_unref(expected);
}

void assert_gives(struct call *call, struct td_tensor *expected) {
    assert_ok(call_run(call));
    assert_tensor(call_output(call), expected);
    call_fini(call);
}

void assert_refuses(struct call *call, const char *words) {
    assert_fails(call_run(call), TD_INVALID_ARGUMENT, words);
    call_fini(call);
}
