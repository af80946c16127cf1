#include "server/store/receipt.h"

#include "core/memory.h"

static char *body_of(const struct td_packed_results *packed) {
    return (char *)(packed->values + packed->value_count);
}

static td_status allocate(size_t value_count, size_t body_bytes, struct td_packed_results **packed,
                          td_error *error) {
    const size_t values_bytes = value_count * sizeof(struct td_value);
    const size_t bytes = sizeof **packed + values_bytes + body_bytes;
    struct td_packed_results *created = td_alloc(bytes);
    if (!created)
        return td_out_of_memory(error, bytes);
    *created = (struct td_packed_results){1, bytes, body_bytes, value_count};
    memset(created->values, 0, values_bytes);
    *packed = created;
    return TD_OK;
}

static void adopt(struct td_packed_results *packed, size_t index, struct td_value value) {
    packed->values[index] = value;
    packed->footprint += td_value_footprint(value);
}

struct td_packed_results *td_packed_results_ref(struct td_packed_results *packed) {
    if (packed)
        packed->references++;
    return packed;
}

void td_packed_results_unref(struct td_packed_results *packed) {
    if (!packed || --packed->references > 0)
        return;
    for (size_t i = 0; i < packed->value_count; i++)
        td_value_unref(packed->values[i]);
    td_free(packed);
}

static void pack_output(struct td_buffer *body, struct td_buffer *values,
                        const struct td_output *output) {
    const struct td_summary *summary = &output->summary;
    td_pack_text(body, output->name);
    td_pack_number(body, output->version);
    td_pack_number(body, summary->dtype);
    td_pack_number(body, summary->is_list);
    td_pack_shape(body, &summary->shape);
    td_pack_shard(body, &summary->shard);
    td_pack_number(body, (uint64_t)summary->length);
    td_pack_number(body, summary->bytes);
    if (!output->name)
        td_buffer_add(values, &output->value, sizeof output->value);
}

static td_status assemble(const struct td_buffer *body, const struct td_buffer *values,
                          struct td_packed_results **packed, td_error *error) {
    const size_t count = values->length / sizeof(struct td_value);
    TD_TRY(td_buffer_check(body, error));
    TD_TRY(td_buffer_check(values, error));
    TD_TRY(allocate(count, body->length, packed, error));
    for (size_t i = 0; i < count; i++)
        adopt(*packed, i, td_value_ref(((const struct td_value *)values->data)[i]));
    memcpy(body_of(*packed), body->data, body->length);
    return TD_OK;
}

td_status td_results_pack(const struct td_request *request, const struct td_results *results,
                          struct td_packed_results **packed, td_error *error) {
    struct td_buffer body = {0}, values = {0};
    td_pack_number(&body, results->created);
    for (size_t i = 0; i < request->count; i++) {
        const struct td_call *call = &request->calls[i];
        for (int j = 0; td_call_is_recorded(call) && call->op->outputs[j].name; j++)
            pack_output(&body, &values, &results->calls[i].outputs[j]);
    }
    const td_status status = assemble(&body, &values, packed, error);
    td_buffer_fini(&body);
    td_buffer_fini(&values);
    return status;
}

struct reader {
    struct td_unpacker body;
    const struct td_packed_results *packed;
    size_t next_value;
    struct td_arena *arena;
};

static struct reader begin_reading(const struct td_packed_results *packed,
                                   struct td_results *results, td_error *error) {
    const char *start = body_of(packed);
    struct reader reader = {{start, start + packed->body_bytes, .error = error}, packed};
    reader.arena = &results->arena;
    results->created = td_unpack_number(&reader.body, 1);
    return reader;
}

static void unpack_output(struct reader *reader, struct td_output *output) {
    struct td_unpacker *body = &reader->body;
    struct td_summary *summary = &output->summary;
    output->name = td_unpack_name(body, reader->arena);
    output->version = td_unpack_number(body, UINT64_MAX);
    summary->dtype = td_unpack_dtype(body);
    summary->is_list = td_unpack_number(body, 1);
    td_unpack_shape(body, &summary->shape);
    td_unpack_shard(body, &summary->shard);
    summary->length = (int64_t)td_unpack_number(body, TD_MAX_LIST_LENGTH);
    summary->bytes = td_unpack_number(body, SIZE_MAX);
    if (!output->name && reader->next_value < reader->packed->value_count)
        output->value = td_value_ref(reader->packed->values[reader->next_value++]);
}

static void unpack_result(struct reader *reader, const struct td_op *op, struct td_result *result) {
    result->op = op;
    for (int i = 0; op->outputs[i].name; i++)
        unpack_output(reader, &result->outputs[i]);
}

td_status td_results_unpack(const struct td_packed_results *packed,
                            const struct td_request *request, struct td_results *results,
                            td_error *error) {
    struct reader reader = begin_reading(packed, results, error);
    // A receipt rebuilt from the log took the first mutating call for the first call.
    results->created &= request->count > 0 && td_call_mutates(request->calls);
    for (size_t i = 0; i < request->count; i++) {
        if (td_call_is_recorded(&request->calls[i]))
            unpack_result(&reader, request->calls[i].op, &results->calls[i]);
    }
    return reader.body.status;
}

td_status td_results_unpack_as(const struct td_packed_results *packed, const struct td_op *op,
                               struct td_results *results, td_error *error) {
    size_t count = 0;
    struct reader reader = begin_reading(packed, results, error);
    for (; reader.body.status == TD_OK && reader.body.at < reader.body.end; count++) {
        struct td_result skipped = {0};
        unpack_result(&reader, op, &skipped);
        for (int i = 0; i < TD_MAX_OUTPUTS; i++)
            td_output_fini(&skipped.outputs[i]);
    }
    results->calls = td_arena_alloc(&results->arena, count, sizeof *results->calls);
    if (!results->calls)
        return td_out_of_memory(error, count * sizeof *results->calls);
    results->count = count;
    reader = begin_reading(packed, results, error);
    for (size_t i = 0; i < count; i++)
        unpack_result(&reader, op, &results->calls[i]);
    return reader.body.status;
}

td_status td_receipt_write(const struct td_idempotency *idempotency,
                           const struct td_packed_results *packed, struct td_sink *sink,
                           td_error *error) {
    static const struct td_packed_results none;
    packed = packed ? packed : &none;
    struct td_buffer head = {0};
    td_encode_idempotency(&head, idempotency);
    td_pack_number(&head, packed->value_count);
    td_pack_number(&head, packed->body_bytes);
    td_buffer_add(&head, body_of(packed), packed->body_bytes);
    const td_status status = td_buffer_check(&head, error);
    if (status == TD_OK) {
        sink->write(sink, head.data, head.length);
        for (size_t i = 0; i < packed->value_count; i++)
            td_sink_value(sink, packed->values[i]);
    }
    td_buffer_fini(&head);
    return status;
}

td_status td_receipt_read(struct td_unpacker *unpacker, struct td_packed_results **packed) {
    const size_t value_count = td_unpack_number(unpacker, UINT32_MAX);
    const size_t body_bytes = td_unpack_number(unpacker, PTRDIFF_MAX);
    struct td_packed_results *loaded;
    TD_TRY(unpacker->status);
    TD_TRY(allocate(value_count, body_bytes, &loaded, unpacker->error));
    td_unpack_bytes(unpacker, body_of(loaded), body_bytes);
    for (size_t i = 0; i < value_count; i++)
        adopt(loaded, i, td_unpack_value(unpacker));
    if (unpacker->status == TD_OK && body_bytes > 0)
        *packed = loaded;
    else
        td_packed_results_unref(loaded);
    return unpacker->status;
}
