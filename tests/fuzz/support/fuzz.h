// What every fuzz target shares. A target's file defines fuzz_one and fuzz_seeds.
#pragma once

#include <stdint.h>

#include "core/buffer.h"
#include "core/tensor.h"

// `text` is followed by TD_TEXT_PADDING zeros.
void fuzz_one(const char *text, size_t length);

// Calls `add` with each input that fuzzing should start from.
typedef void fuzz_seed_taker(const char *text, size_t length);
void fuzz_seeds(fuzz_seed_taker *add);

#define ADD_SEED(add, literal) (add)(literal, sizeof(literal) - 1)

// libFuzzer's entry points. If $FUZZ_SEED_DIR is set, the first writes the seeds there.
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// The error that the checks below read. Pass &error to the call.
extern td_error error;

_Noreturn void fuzz_fail(const char *file, int line, const char *claim);

#define require(claim) ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim))
#define require_ok(call) require((call) == TD_OK)

// Whether `status` is TD_OK. If not, requires a refusal that is fit to show.
bool accepted(td_status status);

// Inputs run under a small memory limit. The targets' own checks lift it.
void limit_memory(bool limited);

bool same_tensors(const struct td_tensor *a, const struct td_tensor *b);
bool same_bytes(const struct td_buffer *a, const struct td_buffer *b);

// Adds the zeros that a JSON text needs after it, without counting them.
void pad(struct td_buffer *text);
