#include "support/fuzz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/kernels/isa.h"
#include "core/memory.h"
#include "core/text.h"
#include "proto/json.h"
#include "proto/literal.h"

td_error error;

_Noreturn void fuzz_fail(const char *file, int line, const char *claim) {
    dprintf(STDERR_FILENO, "%s:%d: failed: %s\nthe last error: %s\n", file, line, claim,
            error.message);
    abort();
}

bool accepted(td_status status) {
    if (status == TD_OK)
        return true;
    require(status == error.status && td_status_http(status) >= 400);
    require(*error.message && td_text_is_printable(error.message, strlen(error.message)));
    return false;
}

// Small enough that every block comes from malloc, where the sanitizer watches it.
void limit_memory(bool limited) {
    td_memory_set_limit(limited ? 2 << 20 : 1 << 30);
}

bool same_tensors(const struct td_tensor *a, const struct td_tensor *b) {
    return a->dtype == b->dtype && td_shape_equal(&a->shape, &b->shape) &&
           memcmp(a->data, b->data, a->bytes) == 0;
}

bool same_bytes(const struct td_buffer *a, const struct td_buffer *b) {
    return a->length == b->length && (a->length == 0 || memcmp(a->data, b->data, a->length) == 0);
}

void pad(struct td_buffer *text) {
    td_buffer_add(text, (char[TD_TEXT_PADDING]){0}, TD_TEXT_PADDING);
    require_ok(td_buffer_check(text, &error));
    text->length -= TD_TEXT_PADDING;
}

static void save_seed(const char *text, size_t length) {
    static int count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%d", getenv("FUZZ_SEED_DIR"), count++);
    FILE *file = fopen(path, "wb");
    require(file && fwrite(text, 1, length, file) == length && fclose(file) == 0);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is libFuzzer's
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc;
    (void)argv;
    stderr = fopen("/dev/null", "w"); // for the log; libFuzzer and sanitizers do not go through it
    require_ok(td_isa_select("auto", &error));
    if (getenv("FUZZ_SEED_DIR"))
        fuzz_seeds(save_seed);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = calloc(size + TD_TEXT_PADDING, 1);
    require(text);
    memcpy(text, data, size);
    error = (td_error){0};
    limit_memory(true);
    fuzz_one(text, size);
    limit_memory(false);
    free(text);
    return 0;
}
