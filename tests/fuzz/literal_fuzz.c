// An input is a literal, read as every dtype.
#include <stdlib.h>

#include <jansson.h>

#include "proto/literal.h"
#include "support/fuzz.h"

static void check_round_trip(const struct td_tensor *tensor) {
    struct td_buffer text = {0};
    td_literal_write(&text, tensor);
    require(text.length <= td_literal_bound(tensor->dtype, &tensor->shape));
    pad(&text);
    struct td_tensor *again;
    const struct td_literal literal = {text.data, text.length, text.data};
    require_ok(td_literal_read(&literal, "x", tensor->dtype, &tensor->shape, &again, &error));
    require(same_tensors(tensor, again));
    td_tensor_unref(again);
    td_buffer_fini(&text);
}

// What was accepted must be JSON, bare words aside.
static void check_grammar(const struct td_literal *literal) {
    json_t *root =
        json_loadb(literal->text, literal->length, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    require(root || strpbrk(literal->text, "NI"));
    json_decref(root);
}

static void check_against_libc(const char *text, const struct td_tensor *tensor) {
    for (int64_t i = 0; i < tensor->count; i++) {
        char *end;
        text += strspn(text, "[],\" \t\r\n");
        const float narrow = strtof(text, &end);
        const double wide = strtod(text, &end);
        const size_t size = td_dtype_size(tensor->dtype);
        const void *expected = size == sizeof wide ? (const void *)&wide : &narrow;
        require(memcmp((const char *)tensor->data + i * size, expected, size) == 0);
        text = end;
    }
}

void fuzz_one(const char *text, size_t length) {
    const struct td_literal literal = {text, (size_t)(td_literal_skip(text, text + length) - text),
                                       text};
    require(literal.length <= length && td_literal_infer(&literal) != TD_NO_DTYPE);
    for (td_dtype dtype = TD_FLOAT16; dtype < TD_DTYPE_END; dtype++) {
        struct td_tensor *tensor;
        if (!accepted(td_literal_read(&literal, "x", dtype, NULL, &tensor, &error)))
            continue;
        limit_memory(false);
        check_grammar(&literal);
        check_round_trip(tensor);
        if (dtype == TD_FLOAT32 || dtype == TD_FLOAT64)
            check_against_libc(text, tensor);
        td_tensor_unref(tensor);
    }
}

void fuzz_seeds(fuzz_seed_taker *add) {
    ADD_SEED(add, "[[1, -2], [3e1, 4.0]]");
    ADD_SEED(add, "[0.30000000000000004,-1.5E-7,16777217,2.2250738585072011e-308]");
    ADD_SEED(add, "[18446744073709551615, 1.000000059604644775390625]");
    ADD_SEED(add, "[NaN, \"Infinity\", -Infinity]");
    ADD_SEED(add, "[[true],\n[false]]");
    ADD_SEED(add, "[[], []]");
}
