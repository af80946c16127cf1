// Fails each allocation of a request in turn, from its first byte to its encoded reply.
#include "core/memory.h"
#include "core/ops/table.h"
#include "proto/checkpoint.h"
#include "proto/decode.h"
#include "proto/encode.h"
#include "server/store/receipts.h"
#include "server/store/store.h"
#include "support/suite.h"

enum route { PUT, BATCH, IMPORT };

static struct td_store *store;
static long allocations;
static long first_to_fail;
static bool keeps_failing;

static bool allow(void) {
    allocations++;
    return keeps_failing ? allocations < first_to_fail : allocations != first_to_fail;
}

static td_status decode(enum route route, const struct td_buffer *text,
                        struct td_safetensors_reader *file, struct td_request *request) {
    const struct td_body body = {text->data, text->length};
    if (route == BATCH)
        return td_decode_batch(&body, request, &error);
    if (route == PUT)
        return td_decode_variable(&body, request, &error);
    td_checkpoint_begin(file);
    TD_TRY(td_safetensors_feed(file, text->data, text->length, &error));
    TD_TRY(td_safetensors_finish(file, &error));
    return td_checkpoint_read(file, TD_IF_EXISTS_REPLACE, request, &error);
}

// Gives the executor's status. Making the reply may fail by itself, after the change.
static td_status submit(enum route route, const char *name, const struct td_buffer *text) {
    struct td_safetensors_reader file = {0};
    struct td_request request = {.idempotency = {name, .time = 1}};
    struct td_results results = {0};
    td_status status = decode(route, text, &file, &request);
    if (status == TD_OK && route == PUT)
        request.calls->store_as = name;
    if (status == TD_OK)
        status =
            td_store_execute(store, &request, (struct td_terms){TD_UNLIMITED}, &results, &error);
    for (enum td_wire wire = TD_WIRE_JSON; status == TD_OK && wire < TD_WIRE_NPY; wire++) {
        struct td_stream reply = {0};
        const td_status encoded = td_encode_results(&results, true, wire, &reply, &error);
        ck_assert(encoded == TD_OK || encoded == TD_RESOURCE_EXHAUSTED);
        td_stream_fini(&reply);
    }
    td_results_fini(&results);
    td_request_fini(&request);
    td_safetensors_reader_fini(&file);
    return status;
}

static void pad(struct td_buffer *text) {
    memset(td_buffer_reserve(text, TD_TEXT_PADDING), 0, TD_TEXT_PADDING);
}

static void create_store(void) {
    json_t *variables = json_loads(td_op_example_variables, 0, NULL);
    const char *name;
    json_t *body;
    store = td_store_create();
    json_object_foreach (variables, name, body) {
        struct td_buffer text = {0};
        text.length = json_dumpb(body, td_buffer_reserve(&text, 1000), 1000, 0);
        pad(&text);
        assert_ok(submit(PUT, name, &text));
        td_buffer_fini(&text);
    }
    json_decref(variables);
}

// The listing's checkpoint and, if asked, its versions.
static struct td_buffer drain(struct td_listing *listing, bool with_versions) {
    struct td_stream file = {0};
    struct td_buffer bytes = {0};
    assert_ok(td_checkpoint_write(listing->variables, listing->count, &file, &error));
    const size_t size = td_stream_size(&file);
    assert_ok(td_stream_read(&file, td_buffer_reserve(&bytes, size), size, &error));
    bytes.length = size;
    for (size_t i = 0; with_versions && i < listing->count; i++)
        td_buffer_add_integer(&bytes, (int64_t)listing->variables[i].version);
    td_stream_fini(&file);
    td_listing_fini(listing);
    return bytes;
}

static struct td_buffer read_state(bool with_versions) {
    struct td_listing listing = {0};
    assert_ok(td_store_export(store, "", &listing, &error));
    return drain(&listing, with_versions);
}

static void assert_same(struct td_buffer seen, const struct td_buffer *expected) {
    ck_assert_msg(seen.length == expected->length &&
                      !memcmp(seen.data, expected->data, seen.length),
                  "the state is wrong after allocation %ld failed", first_to_fail);
    td_buffer_fini(&seen);
}

// A snapshot is open all along, and a refused request is sent again under the same key.
static void fail_each_allocation(enum route route, const struct td_buffer *text) {
    create_store();
    struct td_buffer before = read_state(true);
    assert_ok(submit(route, "new", text));
    struct td_buffer after = read_state(true);
    td_store_destroy(store);

    const size_t used = td_memory_used();
    for (first_to_fail = 1, allocations = 0; first_to_fail - 1 <= allocations; first_to_fail++) {
        struct td_listing snapshot = {0};
        create_store();
        assert_ok(td_store_capture(store, &snapshot, &error));
        allocations = 0;
        td_memory_set_gate(allow);
        const td_status status = submit(route, "new", text);
        td_memory_set_gate(NULL);
        if (status != TD_OK) {
            ck_assert_msg(status == TD_RESOURCE_EXHAUSTED, "%s", error.message);
            assert_same(read_state(true), &before);
            assert_ok(submit(route, "new", text));
        }
        assert_same(read_state(true), &after);
        assert_same(drain(&snapshot, true), &before);
        td_receipts_unpin(td_store_receipts(store));
        td_store_destroy(store);
        ck_assert_uint_eq(td_memory_used(), used);
    }
    ck_assert_int_gt(first_to_fail, 5);
    td_buffer_fini(&before);
    td_buffer_fini(&after);
}

static void fail_both_ways(enum route route, struct td_buffer *text) {
    pad(text);
    keeps_failing = false;
    fail_each_allocation(route, text);
    keeps_failing = true;
    fail_each_allocation(route, text);
    td_buffer_fini(text);
}

// The op comes between two that make the batch run early and undo.
static void try_op(const struct td_op *op) {
    struct td_buffer text = {0};
    td_buffer_add_format(
        &text,
        "{\"ops\": [{\"op\": \"ScatterAdd\", \"ref\": \"accum\", \"indices\": [1], \"updates\": 1},"
        "{\"op\": \"%s\", %s,"
        "{\"op\": \"TensorListFromTensor\", \"tensor\": \"accum\", \"store_as\": \"rows\"}]}",
        op->name, strchr(op->example, '{') + 1);
    fail_both_ways(BATCH, &text);
}

START_TEST(every_op_is_all_or_nothing) {
    const struct td_op_family *family = td_op_families[_i];
    for (size_t i = 0; i < family->count; i++)
        try_op(&family->ops[i]);
}
END_TEST

static const char *const variables[] = {
    "{\"dtype\": \"int8\", \"shape\": [2], \"data\": [1, 2],"
    " \"shard\": {\"index\": 0, \"count\": 2, \"shape\": [3]}}",
    "{\"dtype\": \"float16\", \"shape\": [9], \"initializer\": {\"type\": \"normal\", \"seed\": "
    "1}}",
    "{\"element_dtype\": \"bool\", \"elements\": [true, null, [false]]}",
};

START_TEST(a_put_is_all_or_nothing) {
    struct td_buffer text = {0};
    td_buffer_add_text(&text, variables[_i]);
    fail_both_ways(PUT, &text);
}
END_TEST

START_TEST(an_import_is_all_or_nothing) {
    create_store();
    struct td_buffer file = read_state(false);
    td_store_destroy(store);
    fail_both_ways(IMPORT, &file);
}
END_TEST

void add_tests(TCase *tests) {
    int families = 0;
    while (td_op_families[families])
        families++;
    tcase_add_loop_test(tests, every_op_is_all_or_nothing, 0, families);
    tcase_add_loop_test(tests, a_put_is_all_or_nothing, 0, sizeof variables / sizeof *variables);
    tcase_add_test(tests, an_import_is_all_or_nothing);
}
