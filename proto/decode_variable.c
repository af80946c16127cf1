// The body of a PUT: a tensor, a list or an initializer.
#include "core/entropy.h"
#include "core/ops/table.h"
#include "proto/arguments.h"
#include "proto/decode.h"

// The seed is chosen here so that the log holds it.
static td_status supply_seed(const struct td_call *call, td_error *error) {
    struct td_operand *operand = td_call_operand(call, "seed");
    if (!operand || td_value_exists(operand->value))
        return TD_OK;
    const int64_t seed = (int64_t)td_entropy();
    return td_operand_set_integers(operand, &seed, 1, true, error);
}

static td_status find_initializer(struct td_message *message, const struct td_place *initializer,
                                  const struct td_op **op) {
    const char *types[TD_INITIALIZER_COUNT + 1] = {0};
    struct td_place type;
    int choice;
    if (!json_is_object(initializer->node))
        return td_invalid(message->error,
                          "initializer must be an object, as in {\"type\": \"zeros\"}");
    for (size_t i = 0; i < td_initializers.count; i++)
        types[i] = td_initializers.ops[i].name;
    td_place_enter(&type, initializer, "type");
    TD_TRY(td_message_choice(message, &type, types, &choice));
    *op = &td_initializers.ops[choice];
    return TD_OK;
}

static td_status decode_initializer(struct td_message *message, const struct td_place *root,
                                    struct td_call *call, struct td_shape *shape) {
    static const char *const fields[] = {"dtype", "shape",   "initializer", "shard",
                                         "name",  "version", NULL};
    enum { DTYPE, SHAPE, FIRST_OWN };
    const struct td_op *op = NULL;
    struct td_place place;
    TD_TRY(td_message_check_fields(message, root, fields));
    td_place_enter(&place, root, "shape");
    TD_TRY(td_message_shape(message, &place, false, shape));
    td_place_enter(&place, root, "initializer");
    TD_TRY(find_initializer(message, &place, &op));
    TD_TRY(td_arguments_check_fields(message, &place, op, FIRST_OWN,
                                     (const char *const[]){"type", NULL}));

    TD_TRY(td_call_init(call, op, message->arena, message->error));
    TD_TRY(td_arguments_read(message, root, &op->params[DTYPE], false, &call->operands[DTYPE]));
    TD_TRY(td_operand_set_integers(&call->operands[SHAPE], shape->dims, shape->rank, false,
                                   message->error));
    for (int i = FIRST_OWN; op->params[i].name; i++)
        TD_TRY(td_arguments_read(message, &place, &op->params[i], false, &call->operands[i]));
    return supply_seed(call, message->error);
}

static td_status decode_value(struct td_message *message, const struct td_place *root,
                              struct td_call *call, struct td_shape *shape) {
    struct td_safetensors_reader *file = message->file;
    TD_TRY(td_call_init(call, &td_op_put, message->arena, message->error));
    struct td_operand *operand = call->operands;
    if (td_message_is_list(root))
        return td_message_list(message, root, operand);
    if (file && (file->count > 1 || json_object_get(file->metadata, "tensord")))
        return td_invalid(message->error,
                          "a variable is one plain tensor, but the file is a checkpoint of %zu; "
                          "POST it to /v1/import",
                          file->count);
    if (file && file->count == 1)
        operand->value.tensor = td_safetensors_take(file, file->tensors[0].name);
    TD_TRY(td_message_tensor(message, root, TD_NO_DTYPE, operand));
    if (!operand->value.tensor)
        return td_invalid(message->error, "a new variable needs a dtype and data, as in "
                                          "{\"dtype\": \"float32\", \"data\": [1, 2]}");
    *shape = operand->value.tensor->shape;
    return TD_OK;
}

static td_status decode_shard(struct td_message *message, const struct td_place *place,
                              const struct td_shape *shape, struct td_shard *shard) {
    struct td_shape whole;
    int64_t index;
    int64_t count;
    TD_TRY(td_message_shard(message, place, &index, &count, &whole));
    return td_shard_init(shard, index, count, &whole, shape, message->error);
}

static td_status decode_variable(struct td_message *message, const struct td_place *root,
                                 struct td_request *request) {
    TD_TRY(td_request_add_calls(request, 1, message->error));
    struct td_shape shape = {0};
    if (json_object_get(root->node, "initializer"))
        TD_TRY(decode_initializer(message, root, request->calls, &shape));
    else
        TD_TRY(decode_value(message, root, request->calls, &shape));
    struct td_place shard;
    td_place_enter(&shard, root, "shard");
    return td_place_is_given(&shard) ? decode_shard(message, &shard, &shape, &request->calls->shard)
                                     : TD_OK;
}

td_status td_decode_variable(const struct td_body *body, struct td_request *request,
                             td_error *error) {
    struct td_message message;
    td_status status = td_message_open(&message, body, &request->arena, error);
    if (status == TD_OK)
        status = decode_variable(&message, &message.root, request);
    return td_message_close(&message, status);
}
