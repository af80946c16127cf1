#include "server/store/receipt.h"

#include "core/memory.h"

static char *body_of(const struct td_receipt *receipt) {
    return (char *)(receipt->values + receipt->value_count);
}

static td_status allocate(size_t value_count, size_t body_bytes, struct td_receipt **receipt,
                          td_error *error) {
    const size_t values_bytes = value_count * sizeof(struct td_value);
    const size_t bytes = sizeof **receipt + values_bytes + body_bytes;
    struct td_receipt *created = td_alloc(bytes);
    if (!created)
        return td_out_of_memory(error, bytes);
    *created = (struct td_receipt){
        .footprint = bytes, .body_bytes = body_bytes, .value_count = value_count};
    memset(created->values, 0, values_bytes);
    *receipt = created;
    return TD_OK;
}

static void adopt(struct td_receipt *receipt, size_t index, struct td_value value) {
    receipt->values[index] = value;
    receipt->footprint += td_packed_size(value);
}

void td_receipt_destroy(struct td_receipt *receipt) {
    for (size_t i = 0; receipt && i < receipt->value_count; i++)
        td_value_unref(receipt->values[i]);
    td_free(receipt);
}

// How many of the call's outputs a receipt holds.
static int kept_outputs(const struct td_call *call) {
    int count = 0;
    while (call->op->outputs[count].name)
        count++;
    return td_call_mutates(call) ? count : 0;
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

static void unpack_output(struct td_unpacker *body, struct td_arena *arena,
                          struct td_output *output) {
    struct td_summary *summary = &output->summary;
    output->name = td_unpack_name(body, arena);
    output->version = td_unpack_number(body, UINT64_MAX);
    summary->dtype = td_unpack_dtype(body);
    summary->is_list = td_unpack_number(body, 1);
    td_unpack_shape(body, &summary->shape);
    td_unpack_shard(body, &summary->shard);
    summary->length = (int64_t)td_unpack_number(body, TD_MAX_LIST_LENGTH);
    summary->bytes = td_unpack_number(body, SIZE_MAX);
}

static td_status assemble(const struct td_buffer *body, const struct td_buffer *values,
                          struct td_receipt **receipt, td_error *error) {
    const size_t count = values->length / sizeof(struct td_value);
    TD_TRY(td_buffer_check(body, error));
    TD_TRY(td_buffer_check(values, error));
    TD_TRY(allocate(count, body->length, receipt, error));
    for (size_t i = 0; i < count; i++)
        adopt(*receipt, i, td_value_ref(((const struct td_value *)values->data)[i]));
    memcpy(body_of(*receipt), body->data, body->length);
    return TD_OK;
}

td_status td_receipt_create(const struct td_request *request, const struct td_results *results,
                            struct td_receipt **receipt, td_error *error) {
    struct td_buffer body = {0}, values = {0};
    td_pack_number(&body, results->created);
    for (size_t i = 0; i < request->count; i++) {
        for (int j = 0, count = kept_outputs(&request->calls[i]); j < count; j++)
            pack_output(&body, &values, &results->calls[i].outputs[j]);
    }
    const td_status status = assemble(&body, &values, receipt, error);
    td_buffer_fini(&body);
    td_buffer_fini(&values);
    return status;
}

td_status td_receipt_unpack(const struct td_receipt *receipt, const struct td_request *request,
                            struct td_results *results, td_error *error) {
    const char *start = body_of(receipt);
    struct td_unpacker body = {start, start + receipt->body_bytes, .error = error};
    // A receipt rebuilt from the log took the first mutating call for the first call.
    results->created =
        td_unpack_number(&body, 1) && request->count > 0 && td_call_mutates(request->calls);
    results->position = receipt->position;
    size_t taken = 0;
    for (size_t i = 0; i < request->count; i++) {
        for (int j = 0, count = kept_outputs(&request->calls[i]); j < count; j++) {
            struct td_output *output = &results->calls[i].outputs[j];
            unpack_output(&body, &results->arena, output);
            if (!output->name && taken < receipt->value_count)
                output->value = td_value_ref(receipt->values[taken++]);
        }
    }
    return body.status;
}

td_status td_receipt_write(const struct td_receipt *receipt, struct td_sink *sink,
                           td_error *error) {
    struct td_buffer head = {0};
    td_encode_idempotency(&head, &receipt->idempotency);
    td_pack_number(&head, receipt->value_count);
    td_pack_number(&head, receipt->body_bytes);
    td_buffer_add(&head, body_of(receipt), receipt->body_bytes);
    const td_status status = td_buffer_check(&head, error);
    if (status == TD_OK) {
        sink->write(sink, head.data, head.length);
        for (size_t i = 0; i < receipt->value_count; i++)
            td_sink_value(sink, receipt->values[i]);
    }
    td_buffer_fini(&head);
    return status;
}

td_status td_receipt_read(struct td_unpacker *unpacker, struct td_receipt **receipt) {
    const size_t value_count = td_unpack_number(unpacker, UINT32_MAX);
    const size_t body_bytes = td_unpack_number(unpacker, PTRDIFF_MAX);
    struct td_receipt *loaded;
    TD_TRY(unpacker->status);
    TD_TRY(allocate(value_count, body_bytes, &loaded, unpacker->error));
    td_unpack_bytes(unpacker, body_of(loaded), body_bytes);
    for (size_t i = 0; i < value_count; i++)
        adopt(loaded, i, td_unpack_value(unpacker));
    if (unpacker->status == TD_OK)
        *receipt = loaded;
    else
        td_receipt_destroy(loaded);
    return unpacker->status;
}
