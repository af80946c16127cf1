#include "proto/decode.h"

#include "core/ops/table.h"
#include "core/text.h"
#include "proto/arguments.h"

const char *const td_if_exists_words[] = {"fail", "keep", "replace", NULL};

td_status td_decode_op_name(const char *name, const struct td_op **op, td_error *error) {
    *op = td_op_find(name);
    if (*op)
        return TD_OK;
    struct td_suggestion suggestion = {.word = name};
    for (const struct td_op_family *const *family = td_op_families; *family; family++) {
        for (size_t i = 0; i < (*family)->count; i++)
            td_suggestion_offer(&suggestion, (*family)->ops[i].name);
    }
    return td_fail(error, TD_NOT_FOUND, "there is no op \"%.64s\"%s", name,
                   suggestion.nearest ? suggestion.hint : "; GET /v1/ops lists them");
}

static td_status decode_destination(struct td_message *message, const struct td_place *parent,
                                    struct td_call *call) {
    struct td_place place;
    td_place_enter(&place, parent, "store_as");
    if (td_place_is_given(&place))
        TD_TRY(td_message_name(message, &place, &call->store_as));
    td_place_enter(&place, parent, "if_exists");
    if (!td_place_is_given(&place))
        return TD_OK;
    if (!call->store_as)
        return td_invalid(message->error, "if_exists is given without store_as");
    int choice;
    TD_TRY(td_message_choice(message, &place, td_if_exists_words, &choice));
    call->if_exists = (enum td_if_exists)choice;
    return TD_OK;
}

static td_status decode_call(struct td_message *message, const struct td_place *place,
                             const struct td_op *op, bool in_batch, struct td_call *call) {
    static const char *const others[] = {"op", "store_as", "if_exists", NULL};
    TD_TRY(td_call_init(call, op, message->arena, message->error));
    if (place->node)
        TD_TRY(td_arguments_check_fields(message, place, op, 0, in_batch ? others : others + 1));
    for (int i = 0; op->params[i].name; i++)
        TD_TRY(td_arguments_read(message, place, &op->params[i], true, &call->operands[i]));
    return decode_destination(message, place, call);
}

static td_status decode_single(struct td_message *message, const struct td_place *root,
                               const struct td_op *op, struct td_request *request) {
    TD_TRY(td_request_add_calls(request, 1, message->error));
    return decode_call(message, root, op, false, request->calls);
}

static td_status decode_batched(struct td_message *message, struct td_place *place,
                                struct td_call *call) {
    const struct td_op *op;
    const char *name = json_string_value(json_object_get(place->node, "op"));
    if (!name)
        return td_invalid(message->error, "expected an object with the op's name in \"op\"");
    TD_TRY(td_decode_op_name(name, &op, message->error));
    // Messages get the position as a prefix, so they name arguments from after it.
    char *end = strchr(place->path, '\0');
    end[1] = '\0';
    place->name = end + 1;
    return decode_call(message, place, op, true, call);
}

static td_status decode_batch(struct td_message *message, const struct td_place *root,
                              struct td_request *request) {
    struct td_place ops;
    TD_TRY(td_message_check_fields(message, root, (const char *const[]){"ops", NULL}));
    td_place_enter(&ops, root, "ops");
    if (!json_is_array(ops.node))
        return td_message_refuse(message, &ops, "an array of ops");
    const size_t count = json_array_size(ops.node);
    request->is_batch = true;
    TD_TRY(td_request_add_calls(request, count, message->error));
    for (size_t i = 0; i < count; i++) {
        struct td_place place;
        td_place_enter_element(&place, &ops, i);
        if (decode_batched(message, &place, &request->calls[i]) != TD_OK)
            return td_request_blame(request, i, message->error);
    }
    return TD_OK;
}

td_status td_decode_op(const struct td_body *body, const struct td_op *op,
                       struct td_request *request, td_error *error) {
    struct td_message message;
    td_status status = td_message_open(&message, body, &request->arena, error);
    if (status == TD_OK)
        status = decode_single(&message, &message.root, op, request);
    return td_message_close(&message, status);
}

td_status td_decode_batch(const struct td_body *body, struct td_request *request, td_error *error) {
    struct td_message message;
    td_status status = td_message_open(&message, body, &request->arena, error);
    if (status == TD_OK)
        status = decode_batch(&message, &message.root, request);
    return td_message_close(&message, status);
}
