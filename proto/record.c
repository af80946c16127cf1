#include "proto/record.h"

#include "core/ops/table.h"
#include "core/text.h"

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
        td_pack_number(buffer, NO_KEY);
        return;
    }
    td_pack_number(buffer, idempotency->has_sequence ? KEY_AND_SEQUENCE : KEY);
    if (idempotency->has_sequence)
        td_pack_number(buffer, idempotency->sequence);
    td_pack_text(buffer, idempotency->key);
    td_buffer_add(buffer, idempotency->fingerprint, sizeof idempotency->fingerprint);
    td_pack_signed(buffer, idempotency->time);
}

static void add_value(struct td_record *record, struct td_value value) {
    const struct splice splice = {record->text.length, value};
    td_buffer_add(&record->values, &splice, sizeof splice);
    if (!record->values.refused)
        record->bytes += td_packed_size(td_value_ref(value));
}

static void add_operand(struct td_record *record, const struct td_param *param,
                        const struct td_operand *operand) {
    struct td_buffer *text = &record->text;
    if (!operand->name && !td_value_exists(operand->value) && !operand->has_number)
        return;
    td_pack_text(text, param->name);
    if (operand->name) {
        td_pack_number(text, NAME);
        td_pack_text(text, operand->name);
    } else if (td_value_exists(operand->value)) {
        td_pack_number(text, VALUE);
        add_value(record, operand->value);
    } else if (param->kind == TD_PARAM_CHOICE) {
        td_pack_number(text, CHOICE);
        td_pack_text(text, param->choices[operand->number]);
    } else {
        td_pack_number(text, NUMBER);
        td_pack_signed(text, operand->number);
    }
}

static void add_call(struct td_record *record, const struct td_call *call) {
    td_pack_text(&record->text, call->op->name);
    td_pack_text(&record->text, call->store_as);
    td_pack_number(&record->text, call->if_exists);
    td_pack_shard(&record->text, &call->shard);
    for (int i = 0; call->op->params[i].name; i++)
        add_operand(record, &call->op->params[i], &call->operands[i]);
    td_pack_text(&record->text, NULL);
}

td_status td_record_init(struct td_record *record, const struct td_request *request,
                         td_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < request->count; i++)
        count += td_call_is_recorded(&request->calls[i]);
    td_encode_idempotency(&record->text, &request->idempotency);
    td_pack_number(&record->text, count);
    for (size_t i = 0; i < request->count; i++) {
        if (td_call_is_recorded(&request->calls[i]))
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

struct td_idempotency td_decode_idempotency(struct td_unpacker *unpacker, char key[TD_TEXT_SIZE]) {
    const uint64_t kind = td_unpack_number(unpacker, KEY_AND_SEQUENCE);
    struct td_idempotency idempotency = {.has_sequence = kind == KEY_AND_SEQUENCE};
    if (kind == NO_KEY)
        return idempotency;
    if (idempotency.has_sequence)
        idempotency.sequence = td_unpack_number(unpacker, UINT64_MAX);
    idempotency.key = td_unpack_text(unpacker, key);
    td_unpack_bytes(unpacker, idempotency.fingerprint, sizeof idempotency.fingerprint);
    idempotency.time = td_unpack_signed(unpacker);
    return idempotency;
}

static td_status unknown(struct td_unpacker *unpacker, const char *what, const char *name) {
    TD_TRY(unpacker->status);
    return td_invalid(unpacker->error, "the %s \"%s\" is unknown to this release of tensord", what,
                      name);
}

static const struct td_op *find_op(const char *name) {
    if (strcmp(name, td_op_put.name) == 0)
        return &td_op_put;
    if (strcmp(name, td_op_delete.name) == 0)
        return &td_op_delete;
    const struct td_op *op = td_op_find(name);
    return op ? op : td_family_find(&td_initializers, name);
}

static td_status read_choice(struct td_unpacker *unpacker, const struct td_param *param,
                             int64_t *number) {
    char choice[TD_TEXT_SIZE];
    td_unpack_text(unpacker, choice);
    *number = param->choices ? td_word_find(param->choices, choice) : -1;
    return *number < 0 ? unknown(unpacker, "choice", choice) : TD_OK;
}

static td_status read_operand(struct td_unpacker *unpacker, const char *name, struct td_call *call,
                              struct td_arena *arena) {
    struct td_operand *operand = td_call_operand(call, name);
    if (!operand)
        return unknown(unpacker, "argument", name);
    const struct td_param *param = &call->op->params[operand - call->operands];
    const uint64_t kind = td_unpack_number(unpacker, CHOICE);
    td_value_unref(operand->value);
    *operand = (struct td_operand){.has_number = kind == NUMBER || kind == CHOICE};
    if (kind == CHOICE)
        return read_choice(unpacker, param, &operand->number);
    if (kind == NUMBER)
        operand->number = td_unpack_signed(unpacker);
    else if (kind == VALUE)
        operand->value = td_unpack_value(unpacker);
    else
        operand->name = td_unpack_name(unpacker, arena);
    return unpacker->status;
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
static td_status check_call(const struct td_call *call, bool may_read, td_error *error) {
    const bool is_route = call->op == &td_op_put || call->op == &td_op_delete;
    bool sound = td_call_mutates(call) || (may_read && !is_route);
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

static td_status read_call(struct td_unpacker *unpacker, struct td_call *call, bool may_read,
                           struct td_arena *arena) {
    char name[TD_TEXT_SIZE];
    const struct td_op *op = find_op(td_unpack_text(unpacker, name));
    if (!op)
        return unknown(unpacker, "op", name);
    TD_TRY(td_call_init(call, op, arena, unpacker->error));
    call->store_as = td_unpack_name(unpacker, arena);
    call->if_exists = (enum td_if_exists)td_unpack_number(unpacker, TD_IF_EXISTS_REPLACE);
    td_unpack_shard(unpacker, &call->shard);
    while (*td_unpack_text(unpacker, name))
        TD_TRY(read_operand(unpacker, name, call, arena));
    TD_TRY(unpacker->status);
    return check_call(call, may_read, unpacker->error);
}

td_status td_record_read(struct td_unpacker *unpacker, struct td_request *request) {
    char *key = td_arena_alloc(&request->arena, TD_TEXT_SIZE, 1);
    if (!key)
        return td_out_of_memory(unpacker->error, TD_TEXT_SIZE);
    request->idempotency = td_decode_idempotency(unpacker, key);
    const size_t count = td_unpack_number(unpacker, UINT32_MAX);
    TD_TRY(unpacker->status);
    TD_TRY(td_request_add_calls(request, count, unpacker->error));
    request->is_batch = count > 1;
    request->returns = TD_RETURN_NONE;
    for (size_t i = 0; i < count; i++) {
        const bool may_read = request->idempotency.key && i + 1 < count;
        TD_TRY(read_call(unpacker, &request->calls[i], may_read, &request->arena));
    }
    return TD_OK;
}
