#include "proto/record.h"

#include "core/ops/table.h"

enum { NO_KEY, KEY, KEY_AND_SEQUENCE };
enum { NAME, VALUE, NUMBER, CHOICE };

_Static_assert(TD_MAX_NAME_BYTES + 1 <= TD_TEXT_SIZE, "names are texts");
_Static_assert(TD_MAX_KEY_BYTES + 1 <= TD_TEXT_SIZE, "keys are texts");

struct splice {
    size_t offset;
    struct td_value value;
};

static const struct splice *splices_of(const struct td_record *record, size_t *count) {
    *count = record->values.length / sizeof(struct splice);
    return (const struct splice *)record->values.data;
}

void td_encode_idempotency(struct td_buffer *buffer, const struct td_idempotency *idempotency) {
    if (!idempotency->key) {
        td_encode_number(buffer, NO_KEY);
        return;
    }
    td_encode_number(buffer, idempotency->has_sequence ? KEY_AND_SEQUENCE : KEY);
    if (idempotency->has_sequence)
        td_encode_number(buffer, idempotency->sequence);
    td_encode_text(buffer, idempotency->key);
    td_buffer_add(buffer, idempotency->fingerprint, sizeof idempotency->fingerprint);
    td_encode_signed(buffer, idempotency->time);
}

static void add_value(struct td_record *record, struct td_value value) {
    const struct splice splice = {record->text.length, value};
    td_buffer_add(&record->values, &splice, sizeof splice);
    if (!record->values.refused)
        record->bytes += td_encoded_size(td_value_ref(value));
}

static void add_operand(struct td_record *record, const struct td_param *param,
                        const struct td_operand *operand) {
    struct td_buffer *text = &record->text;
    if (!operand->name && !td_value_exists(operand->value) && !operand->has_number)
        return;
    td_encode_text(text, param->name);
    if (operand->name) {
        td_encode_number(text, NAME);
        td_encode_text(text, operand->name);
    } else if (td_value_exists(operand->value)) {
        td_encode_number(text, VALUE);
        add_value(record, operand->value);
    } else if (param->kind == TD_PARAM_CHOICE) {
        td_encode_number(text, CHOICE);
        td_encode_text(text, param->choices[operand->number]);
    } else {
        td_encode_number(text, NUMBER);
        td_encode_signed(text, operand->number);
    }
}

static void add_call(struct td_record *record, const struct td_call *call) {
    td_encode_text(&record->text, call->op->name);
    td_encode_text(&record->text, call->store_as);
    td_encode_number(&record->text, call->if_exists);
    td_encode_shard(&record->text, &call->shard);
    for (int i = 0; call->op->params[i].name; i++)
        add_operand(record, &call->op->params[i], &call->operands[i]);
    td_encode_text(&record->text, NULL);
}

td_status td_record_init(struct td_record *record, const struct td_request *request,
                         td_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < request->count; i++)
        count += td_call_mutates(&request->calls[i]);
    td_encode_idempotency(&record->text, &request->idempotency);
    td_encode_number(&record->text, count);
    for (size_t i = 0; i < request->count; i++) {
        if (td_call_mutates(&request->calls[i]))
            add_call(record, &request->calls[i]);
    }
    record->bytes += record->text.length;
    TD_TRY(td_buffer_check(&record->text, error));
    return td_buffer_check(&record->values, error);
}

void td_record_write(const struct td_record *record, struct td_sink *sink) {
    size_t count, written = 0;
    const struct splice *splices = splices_of(record, &count);
    for (size_t i = 0; i < count; i++) {
        sink->write(sink, record->text.data + written, splices[i].offset - written);
        td_sink_value(sink, splices[i].value);
        written = splices[i].offset;
    }
    sink->write(sink, record->text.data + written, record->text.length - written);
}

void td_record_fini(struct td_record *record) {
    size_t count;
    const struct splice *splices = splices_of(record, &count);
    for (size_t i = 0; i < count; i++)
        td_value_unref(splices[i].value);
    td_buffer_fini(&record->text);
    td_buffer_fini(&record->values);
    record->bytes = 0;
}

struct td_idempotency td_decode_idempotency(struct td_decoder *decoder, char key[TD_TEXT_SIZE]) {
    const uint64_t kind = td_decode_number(decoder, KEY_AND_SEQUENCE);
    struct td_idempotency idempotency = {.has_sequence = kind == KEY_AND_SEQUENCE};
    if (kind == NO_KEY)
        return idempotency;
    if (idempotency.has_sequence)
        idempotency.sequence = td_decode_number(decoder, UINT64_MAX);
    idempotency.key = td_decode_text(decoder, key);
    td_decode_bytes(decoder, idempotency.fingerprint, sizeof idempotency.fingerprint);
    idempotency.time = td_decode_signed(decoder);
    return idempotency;
}

static td_status unknown(struct td_decoder *decoder, const char *what, const char *name) {
    TD_TRY(decoder->status);
    return td_invalid(decoder->error, "the %s \"%s\" is unknown to this release of tensord", what,
                      name);
}

static const struct td_op *find_op(const char *name) {
    if (strcmp(name, td_op_put.name) == 0)
        return &td_op_put;
    if (strcmp(name, td_op_delete.name) == 0)
        return &td_op_delete;
    for (size_t i = 0; i < td_initializers.count; i++) {
        if (strcmp(name, td_initializers.ops[i].name) == 0)
            return &td_initializers.ops[i];
    }
    return td_op_find(name);
}

static td_status read_choice(struct td_decoder *decoder, const struct td_param *param,
                             int64_t *number) {
    char choice[TD_TEXT_SIZE];
    td_decode_text(decoder, choice);
    for (*number = 0; param->choices && param->choices[*number]; ++*number) {
        if (strcmp(choice, param->choices[*number]) == 0)
            return TD_OK;
    }
    return unknown(decoder, "choice", choice);
}

static td_status read_operand(struct td_decoder *decoder, const char *name, struct td_call *call,
                              struct td_arena *arena) {
    const struct td_param *param = call->op->params;
    while (param->name && strcmp(param->name, name) != 0)
        param++;
    if (!param->name)
        return unknown(decoder, "argument", name);
    struct td_operand *operand = &call->operands[param - call->op->params];
    const uint64_t kind = td_decode_number(decoder, CHOICE);
    td_value_unref(operand->value);
    *operand = (struct td_operand){.has_number = kind == NUMBER || kind == CHOICE};
    if (kind == CHOICE)
        return read_choice(decoder, param, &operand->number);
    if (kind == NUMBER)
        operand->number = td_decode_signed(decoder);
    else if (kind == VALUE)
        operand->value = td_decode_value(decoder);
    else
        operand->name = td_decode_name(decoder, arena);
    return decoder->status;
}

static bool operand_fits(const struct td_param *param, const struct td_operand *operand) {
    if (!operand->has_number)
        return !td_param_is_attribute(param) || !(operand->name || td_value_exists(operand->value));
    if (param->kind == TD_PARAM_DTYPE)
        return operand->number > TD_NO_DTYPE && operand->number < TD_DTYPE_END;
    int64_t count = param->kind == TD_PARAM_FLAG ? 2 : 0;
    while (param->choices && param->choices[count])
        count++;
    return operand->number >= 0 && operand->number < count;
}

// The executor takes for granted what a request's decoder has made sure of.
static td_status check_call(const struct td_call *call, td_error *error) {
    bool sound = td_call_mutates(call);
    for (int i = 0; call->op->params[i].name; i++)
        sound = sound && operand_fits(&call->op->params[i], &call->operands[i]);
    if (call->op == &td_op_put)
        sound = sound && td_value_exists(call->operands[0].value);
    if (call->op == &td_op_delete)
        sound = sound && !call->store_as;
    if (!sound)
        return td_invalid(error, "the record's call of %s is malformed", call->op->name);
    return call->store_as ? td_name_check(call->store_as, strlen(call->store_as), error) : TD_OK;
}

static td_status read_call(struct td_decoder *decoder, struct td_call *call,
                           struct td_arena *arena) {
    char name[TD_TEXT_SIZE];
    const struct td_op *op = find_op(td_decode_text(decoder, name));
    if (!op)
        return unknown(decoder, "op", name);
    TD_TRY(td_call_init(call, op, arena, decoder->error));
    call->store_as = td_decode_name(decoder, arena);
    call->if_exists = (enum td_if_exists)td_decode_number(decoder, TD_IF_EXISTS_REPLACE);
    td_decode_shard(decoder, &call->shard);
    while (*td_decode_text(decoder, name))
        TD_TRY(read_operand(decoder, name, call, arena));
    TD_TRY(decoder->status);
    return check_call(call, decoder->error);
}

td_status td_record_read(struct td_decoder *decoder, struct td_request *request) {
    char *key = td_arena_alloc(&request->arena, TD_TEXT_SIZE, 1);
    if (!key)
        return td_out_of_memory(decoder->error, TD_TEXT_SIZE);
    request->idempotency = td_decode_idempotency(decoder, key);
    const size_t count = td_decode_number(decoder, UINT32_MAX);
    TD_TRY(decoder->status);
    TD_TRY(td_request_add_calls(request, count, decoder->error));
    request->is_batch = count > 1;
    request->returns = TD_RETURN_NONE;
    for (size_t i = 0; i < count; i++)
        TD_TRY(read_call(decoder, &request->calls[i], &request->arena));
    return TD_OK;
}
