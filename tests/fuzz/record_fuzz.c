// An input is a log record, which is read and then replayed.
#include "proto/record.h"
#include "support/fuzz.h"
#include "support/trial.h"

void fuzz_one(const char *text, size_t length) {
    struct td_unpacker unpacker = {text, text + length, .error = &error};
    struct td_request request = {0};
    try_request(td_record_read(&unpacker, &request), &request);
}

// A record holds what the executor made of its operands, so the example is run first.
static void add_example(fuzz_seed_taker *add, const struct td_op *op, bool keyed) {
    struct td_buffer body = {0}, record = {0};
    struct td_request request = {0};
    struct trial trial;
    trial_init(&trial, TD_FLOAT32);
    td_buffer_add_text(&body, op->example);
    pad(&body);
    require_ok(td_decode_op(&(struct td_body){body.data, body.length}, op, &request, &error));
    if (!td_call_mutates(request.calls))
        request.calls->store_as = "x";
    request.idempotency = (struct td_idempotency){keyed ? "key" : NULL, keyed, 7};
    trial_run(&trial, &request);
    add_record(&record, &request);
    td_request_fini(&request);
    trial_fini(&trial);
    add(record.data, record.length);
    td_buffer_fini(&record);
    td_buffer_fini(&body);
}

void fuzz_seeds(fuzz_seed_taker *add) {
    for (size_t i = 0; op_at(i); i++)
        add_example(add, op_at(i), i % 8 == 0);
    ADD_SEED(add, "\0\1\6delete\0\0\0\5value\0\1w\0");
    ADD_SEED(add, "\0\1\3put\1x\0\0\5value\1\2\5\1\2\0\1\2\4ab\0");
}
