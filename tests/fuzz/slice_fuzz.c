// An input is the text of ?slice=, which is parsed and then taken of a stored variable.
#include "proto/slice.h"
#include "support/fuzz.h"
#include "support/trial.h"

void fuzz_one(const char *text, size_t length) {
    (void)length;
    struct td_request request = {0};
    require_ok(td_request_add_calls(&request, 1, &error));
    try_request(td_slice_call(text, "w", request.calls, &request.arena, &error), &request);
}

void fuzz_seeds(fuzz_seed_taker *add) {
    ADD_SEED(add, "1:3,::-1");
    ADD_SEED(add, "[..., None, -1]");
    ADD_SEED(add, "np.newaxis,-9223372036854775808:9223372036854775807:9223372036854775807");
    ADD_SEED(add, "()");
}
