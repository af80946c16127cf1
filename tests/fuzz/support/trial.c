#include "support/trial.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/memory.h"
#include "core/ops/table.h"
#include "proto/encode.h"
#include "proto/record.h"
#include "support/fuzz.h"

struct buffer_sink {
    struct td_sink sink;
    struct td_buffer *buffer;
};

static void write_to_buffer(struct td_sink *sink, const void *data, size_t bytes) {
    td_buffer_add(((struct buffer_sink *)sink)->buffer, data, bytes);
}

void add_record(struct td_buffer *out, const struct td_request *request) {
    struct td_record record = {0};
    require_ok(td_record_init(&record, request, &error));
    const size_t start = out->length;
    td_record_write(&record, &(struct buffer_sink){{write_to_buffer}, out}.sink);
    require(out->length - start == record.bytes);
    td_record_fini(&record);
}

// Every variable's name, version and value.
static struct td_buffer state_of(struct td_store *store) {
    struct td_buffer state = {0};
    struct td_listing listing = {0};
    require_ok(td_store_export(store, "", &listing, &error));
    for (size_t i = 0; i < listing.count; i++) {
        const struct td_output *variable = &listing.variables[i];
        td_pack_text(&state, variable->name);
        td_pack_number(&state, variable->version);
        if (!variable->source) {
            td_sink_value(&(struct buffer_sink){{write_to_buffer}, &state}.sink, variable->value);
            continue;
        }
        td_pack_number(&state, variable->summary.dtype);
        td_pack_shard(&state, &variable->summary.shard);
        td_pack_shape(&state, &variable->summary.shape);
        char *room = td_buffer_reserve(&state, variable->summary.bytes);
        require_ok(variable->source->read(variable->source, room, variable->summary.bytes, &error));
        state.length += variable->summary.bytes;
    }
    td_listing_fini(&listing);
    return state;
}

static void require_state(struct td_store *store, const struct td_buffer *expected) {
    struct td_buffer state = state_of(store);
    require(same_bytes(&state, expected));
    td_buffer_fini(&state);
}

static unsigned allocations_to_failure;

static bool allow_allocation(void) {
    return --allocations_to_failure != 0;
}

static td_status append(struct td_journal *journal, const struct td_request *request,
                        bool may_block, uint64_t *position, td_error *failure) {
    (void)may_block;
    struct trial *trial = (struct trial *)journal;
    if (trial->failing_journal)
        return td_fail(failure, TD_UNAVAILABLE, "the disk is gone");
    td_memory_set_gate(NULL);
    limit_memory(false);
    add_record(&trial->record, request);
    *position = 1;
    return TD_OK;
}

static td_status await(struct td_journal *journal, uint64_t position, bool may_block,
                       td_error *failure) {
    (void)journal, (void)position, (void)may_block, (void)failure;
    return TD_OK;
}

static struct td_value example_value(const json_t *body) {
    struct td_buffer text = {0};
    struct td_request request = {0};
    char *dumped = json_dumps(body, 0);
    td_buffer_add_text(&text, dumped);
    td_free(dumped);
    pad(&text);
    require_ok(td_decode_variable(&(struct td_body){text.data, text.length}, &request, &error));
    const struct td_value value = td_value_ref(request.calls->operands[0].value);
    require(td_value_exists(value));
    td_request_fini(&request);
    td_buffer_fini(&text);
    return value;
}

enum { MAX_EXAMPLES = 32 };

// Parsed once, and kept for good.
static struct example {
    char name[TD_MAX_NAME_BYTES + 1];
    struct td_value value;
} examples[MAX_EXAMPLES + 1];

static void load_examples(void) {
    json_t *bodies = json_loads(td_op_example_variables, 0, NULL), *body;
    require(bodies && json_object_size(bodies) <= MAX_EXAMPLES);
    struct example *next = examples;
    const char *name;
    json_object_foreach (bodies, name, body) {
        snprintf(next->name, sizeof next->name, "%s", name);
        next++->value = example_value(body);
    }
    json_decref(bodies);
}

static bool convert(const struct td_tensor *tensor, td_dtype dtype, struct td_tensor **converted) {
    if (dtype == tensor->dtype || !td_dtype_is(tensor->dtype, TD_FLOATS))
        return false;
    struct td_buffer text = {0};
    td_literal_write(&text, tensor);
    pad(&text);
    const struct td_literal literal = {text.data, text.length, text.data};
    const td_status status = td_literal_read(&literal, "", dtype, NULL, converted, &error);
    td_buffer_fini(&text);
    return status == TD_OK;
}

static struct td_store *create_store(td_dtype dtype) {
    struct td_store *store = td_store_create();
    for (const struct example *example = examples; *example->name; example++) {
        struct td_value copy = {0};
        if (example->value.list)
            require_ok(td_list_copy(example->value.list, &copy.list, &error));
        else if (!convert(example->value.tensor, dtype, &copy.tensor))
            require_ok(td_tensor_copy(example->value.tensor, &copy.tensor, &error));
        require_ok(td_store_restore(store, example->name, copy, 1, &error));
        td_value_unref(copy);
    }
    return store;
}

void trial_init(struct trial *trial, td_dtype dtype) {
    limit_memory(false);
    if (!*examples->name)
        load_examples();
    *trial = (struct trial){
        .journal = {.append = append, .await = await},
        .store = create_store(dtype),
        .replica = create_store(dtype),
        .terms = {TD_UNLIMITED},
    };
    td_store_set_journal(trial->store, &trial->journal);
    trial->state = state_of(trial->store);
}

void trial_fini(struct trial *trial) {
    td_store_destroy(trial->store);
    td_store_destroy(trial->replica);
    td_buffer_fini(&trial->state);
}

static void replay(struct trial *trial) {
    const struct td_buffer *record = &trial->record;
    struct td_unpacker unpacker = {record->data, record->data + record->length, .error = &error};
    struct td_request request = {0};
    struct td_results results = {0};
    require_ok(td_record_read(&unpacker, &request));
    require(unpacker.at == unpacker.end);
    require_ok(td_store_execute(trial->replica, &request, (struct td_terms){TD_UNLIMITED}, &results,
                                &error));
    td_results_fini(&results);
    td_request_fini(&request);
    td_buffer_fini(&trial->state);
    trial->state = state_of(trial->replica);
}

// A JSON reply must be JSON, and a binary one a whole file.
static void check_reply(struct td_stream *stream, enum td_wire wire) {
    const size_t size = td_stream_size(stream);
    char *body = malloc(size);
    require(body);
    require_ok(td_stream_read(stream, body, size, &error));
    if (wire == TD_WIRE_JSON) {
        json_t *root = json_loadb(body, size, JSON_DECODE_INT_AS_REAL, NULL);
        require(json_is_object(root));
        json_decref(root);
    } else {
        struct td_safetensors_reader file = {.expected_bytes = size};
        require_ok(td_safetensors_feed(&file, body, size, &error));
        require_ok(td_safetensors_finish(&file, &error));
        td_safetensors_reader_fini(&file);
    }
    free(body);
}

static void check_results(const struct td_request *request, const struct td_results *results,
                          enum td_wire wire) {
    enum { QUICK_TO_CHECK = 16 << 10 };
    if (request->count > 0 && request->calls->op == &td_op_delete)
        return;
    struct td_stream stream = {0};
    limit_memory(true);
    const td_status status =
        td_encode_results(results, request->is_batch || request->count != 1, wire, &stream, &error);
    limit_memory(false);
    if (accepted(status) && td_stream_size(&stream) < QUICK_TO_CHECK)
        check_reply(&stream, wire);
    td_stream_fini(&stream);
}

static td_status execute(struct trial *trial, struct td_request *request, struct td_terms terms,
                         struct td_results *results) {
    allocations_to_failure = trial->failing_allocation;
    td_memory_set_gate(allow_allocation);
    limit_memory(true);
    const td_status status = td_store_execute(trial->store, request, terms, results, &error);
    limit_memory(false);
    td_memory_set_gate(NULL);
    return status;
}

void trial_run(struct trial *trial, struct td_request *request) {
    struct td_results results = {0};
    struct td_terms terms = trial->terms;
    td_status status = execute(trial, request, terms, &results);
    if (status == TD_WOULD_BLOCK) {
        require_state(trial->store, &trial->state);
        td_results_fini(&results);
        terms.budget = TD_UNLIMITED;
        status = execute(trial, request, terms, &results);
    }
    if (accepted(status)) {
        check_results(request, &results, terms.as_text ? TD_WIRE_JSON : TD_WIRE_SAFETENSORS);
        if (trial->record.length > 0)
            replay(trial);
    } else {
        require(trial->record.length == 0);
    }
    require_state(trial->store, &trial->state);
    td_results_fini(&results);
    td_buffer_fini(&trial->record);
}

static void try_on_wire(td_status status, struct td_request *request, bool as_text) {
    if (accepted(status)) {
        struct trial trial;
        trial_init(&trial, TD_FLOAT32);
        trial.terms.as_text = as_text;
        trial_run(&trial, request);
        trial_fini(&trial);
    }
    td_request_fini(request);
}

void try_request(td_status status, struct td_request *request) {
    try_on_wire(status, request, true);
}

static td_status decode_body(const char *route, const struct td_body *body,
                             struct td_request *request) {
    const struct td_op *op = td_op_find(route);
    if (op)
        return td_decode_op(body, op, request, &error);
    if (strcmp(route, "batch") == 0)
        return td_decode_batch(body, request, &error);
    TD_TRY(td_name_check(route, strlen(route), &error));
    TD_TRY(td_decode_variable(body, request, &error));
    request->calls->store_as = route;
    request->calls->if_exists = TD_IF_EXISTS_REPLACE;
    return TD_OK;
}

void try_body(const char *route, size_t route_length, const struct td_body *body) {
    char *name = strndup(route, route_length);
    require(name);
    struct td_request request = {0};
    try_on_wire(decode_body(name, body, &request), &request, !body->file);
    free(name);
}

const struct td_op *op_at(size_t index) {
    for (const struct td_op_family *const *family = td_op_families; *family; family++) {
        if (index < (*family)->count)
            return &(*family)->ops[index];
        index -= (*family)->count;
    }
    return NULL;
}
