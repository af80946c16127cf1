// The log replays calls, so a released op must give the same bits on every machine, for good. This
// runs each op's trials in each dtype, on each instruction set that the processor has, and compares
// a hash of the results with the op's line in pinned_bits.txt.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/kernels/isa.h"
#include "trial.h"

td_error error;

// FNV-1a.
static void hash_bytes(uint32_t *hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        *hash = (*hash ^ ((const uint8_t *)bytes)[i]) * 16777619U;
}

static void hash_tensor(uint32_t *hash, const struct td_tensor *tensor) {
    hash_bytes(hash, &(uint8_t){tensor ? (uint8_t)tensor->dtype : TD_NO_DTYPE}, 1);
    if (!tensor)
        return;
    hash_bytes(hash, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof *tensor->shape.dims);
    hash_bytes(hash, tensor->data, tensor->bytes);
}

static void hash_trial(uint32_t *hash, const struct trial *trial) {
    struct call call;
    make_up(trial, &call);
    if (call_run(&call) != TD_OK)
        abort_test("%s refuses its made-up arguments: %s", trial->op->name, error.message);
    for (int i = 0; trial->op->outputs[i].name; i++) {
        const struct td_value value = call.frame.outputs[i].value;
        hash_tensor(hash, value.tensor);
        for (int64_t at = 0; value.list && at < value.list->length; at++)
            hash_tensor(hash, value.list->elements[at]);
    }
    for (int i = 0; trial->op->params[i].name; i++) {
        if (trial->op->params[i].kind == TD_PARAM_VARIABLE)
            hash_tensor(hash, call.frame.args[i].tensor);
    }
    call_fini(&call);
}

// Prints the op's line if `pinned` lacks it.
static bool matches(const char *pinned, const struct td_op *op) {
    char line[256];
    int length = sprintf(line, "\n%.64s", op->name);
    for (td_dtype dtype = TD_FLOAT16; dtype < TD_DTYPE_END; dtype++) {
        if (!td_dtype_is(dtype, op->dtypes))
            continue;
        uint32_t hash = 2166136261U;
        for (int i = 0; i < TRIALS; i++)
            hash_trial(&hash, &(struct trial){op, dtype, i});
        length += sprintf(line + length, " %08" PRIx32, hash);
    }
    memcpy(line + length, "\n", 2);
    const bool found = strstr(pinned, line) != NULL;
    if (!found)
        printf("%s", line + 1);
    return found;
}

static int count_mismatches(const char *pinned, const struct td_op_family *family) {
    int mismatches = 0;
    for (const struct td_op *op = family->ops; op < family->ops + family->count; op++)
        mismatches += !matches(pinned, op);
    return mismatches;
}

int main(int argc, char **argv) {
    static char pinned[1 << 16];
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!file || fread(pinned, 1, sizeof pinned - 1, file) == 0 || !feof(file) || fclose(file))
        abort_test("usage: %s pinned_bits.txt", argv[0]);
    int status = EXIT_SUCCESS;
    for (int isa = 0; isa < TD_ISA_COUNT && select_isa(isa); isa++) {
        int mismatches = count_mismatches(pinned, &td_initializers);
        for (int i = 0; td_op_families[i]; i++)
            mismatches += count_mismatches(pinned, td_op_families[i]);
        if (mismatches > 0) {
            printf("%s: the %d ops above have changed their results, or have no line in %s\n",
                   td_isa_name(), mismatches, argv[1]);
            status = EXIT_FAILURE;
        } else {
            printf("%s: every op gives its pinned bits\n", td_isa_name());
        }
    }
    return status;
}
