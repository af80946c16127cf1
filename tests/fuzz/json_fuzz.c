// An input is a line with a route, as try_body takes it, and then a JSON body.
#include "core/ops/table.h"
#include "support/fuzz.h"
#include "support/trial.h"

void fuzz_one(const char *text, size_t length) {
    const char *line_end = memchr(text, '\n', length);
    if (!line_end)
        return;
    const size_t route_length = (size_t)(line_end - text);
    try_body(text, route_length, &(struct td_body){line_end + 1, length - route_length - 1});
}

static void add_formatted(fuzz_seed_taker *add, struct td_buffer *seed) {
    add(seed->data, seed->length);
    td_buffer_fini(seed);
}

void fuzz_seeds(fuzz_seed_taker *add) {
    struct td_buffer seed = {0};
    for (size_t i = 0; op_at(i); i++) {
        td_buffer_add_format(&seed, "%s\n%s", op_at(i)->name, op_at(i)->example);
        add_formatted(add, &seed);
    }
    for (size_t i = 0; i < td_initializers.count; i++) {
        td_buffer_add_format(
            &seed,
            "x\n{\"dtype\": \"float16\", \"shape\": [2, 3], \"initializer\": {\"type\": \"%s\"}}",
            td_initializers.ops[i].name);
        add_formatted(add, &seed);
    }
    ADD_SEED(add, "w\n\xEF\xBB\xBF{\"dtype\": \"int8\", \"shape\": [2, 1], \"data\": [1, 2]}");
    ADD_SEED(add, "x\n{\"dtype\": \"int64\", \"shape\": [2, 3], \"initializer\": {\"type\": "
                  "\"uniform\", \"min\": -5, \"max\": 5, \"seed\": 1}, "
                  "\"shard\": {\"index\": 1, \"count\": 2, \"shape\": [5, 3]}}");
    ADD_SEED(add, "x\n{\"element_dtype\": \"float32\", \"element_shape\": [-1], "
                  "\"elements\": [[1, NaN], null, {\"data\": []}]}");
    ADD_SEED(add,
             "Gather\n{\"params\": {\"name\": \"w\", \"dtype\": \"float32\", \"shape\": [3, 2], "
             "\"shard\": {\"index\": 0, \"count\": 1, \"shape\": [3, 2]}}, \"indices\": 1}");
    ADD_SEED(add, "batch\n{\"ops\": [{\"op\": \"Gather\", \"params\": \"w\", \"indices\": [1], "
                  "\"store_as\": \"x\", \"if_exists\": \"replace\"}, "
                  "{\"op\": \"AssignAdd\", \"ref\": \"x\", \"value\": \"x\"}]}");
}
