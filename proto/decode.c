#include "proto/decode.h"

#include "core/entropy.h"
#include "core/ops/table.h"
#include "core/text.h"
#include "proto/message.h"
#include "proto/slice.h"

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

static td_status decode_attribute(struct td_message *message, const struct td_place *place,
                                  const struct td_param *param, struct td_operand *operand) {
    bool flag = false;
    int choice = 0;
    td_dtype dtype = TD_NO_DTYPE;
    if (param->kind == TD_PARAM_FLAG)
        TD_TRY(td_message_flag(message, place, &flag));
    else if (param->kind == TD_PARAM_CHOICE)
        TD_TRY(td_message_choice(message, place, param->choices, &choice));
    else
        TD_TRY(td_message_dtype(message, place, &dtype));
    operand->has_number = true;
    operand->number = flag + choice + (int)dtype;
    return TD_OK;
}

// An initializer's fields name no variables, so there a string is a non-finite number.
static td_status decode_operand(struct td_message *message, const struct td_place *parent,
                                const struct td_param *param, bool takes_names,
                                struct td_operand *operand) {
    struct td_place place;
    td_place_enter(&place, parent, param->name);
    if (td_param_is_attribute(param))
        return td_place_is_given(&place) ? decode_attribute(message, &place, param, operand)
                                         : TD_OK;
    if (takes_names && json_is_string(place.node))
        return td_message_name(message, &place, &operand->name);
    if (td_message_is_list(&place))
        return td_message_list(message, &place, operand);
    const td_dtype untyped_as = td_param_is_index(param)       ? TD_INT64
                                : param->kind == TD_PARAM_REAL ? TD_FLOAT64
                                                               : TD_NO_DTYPE;
    return td_message_tensor(message, &place, untyped_as, operand);
}

// Refuses any field but the op's parameters from `first` on, and `others`, which ends with NULL.
static td_status check_fields(struct td_message *message, const struct td_place *place,
                              const struct td_op *op, int first, const char *const *others) {
    const char *fields[TD_MAX_PARAMS + 4] = {0};
    const char **next = fields;
    for (const struct td_param *param = op->params + first; param->name; param++)
        *next++ = param->name;
    while (*others)
        *next++ = *others++;
    return td_message_check_fields(message, place, fields);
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
        TD_TRY(check_fields(message, place, op, 0, in_batch ? others : others + 1));
    for (int i = 0; op->params[i].name; i++)
        TD_TRY(decode_operand(message, place, &op->params[i], true, &call->operands[i]));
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
                              const struct td_op *unused, struct td_request *request) {
    (void)unused;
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

static td_status set_integers(struct td_operand *operand, const int64_t *numbers, int count,
                              bool scalar, td_error *error) {
    const struct td_shape shape = {scalar ? 0 : 1, {count}};
    TD_TRY(td_tensor_create(TD_INT64, &shape, &operand->value.tensor, error));
    memcpy(operand->value.tensor->data, numbers, operand->value.tensor->bytes);
    return TD_OK;
}

static struct td_operand *find_operand(const struct td_call *call, const char *name) {
    for (int i = 0; call->op->params[i].name; i++) {
        if (strcmp(call->op->params[i].name, name) == 0)
            return &call->operands[i];
    }
    return NULL;
}

// The seed is chosen here so that the log holds it.
static td_status supply_seed(const struct td_call *call, td_error *error) {
    struct td_operand *operand = find_operand(call, "seed");
    if (!operand || td_value_exists(operand->value))
        return TD_OK;
    const int64_t seed = (int64_t)td_entropy();
    return set_integers(operand, &seed, 1, true, error);
}

static td_status find_initializer(struct td_message *message, const struct td_place *initializer,
                                  const struct td_op **op) {
    const char *types[TD_MAX_PARAMS] = {0};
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
    TD_TRY(check_fields(message, &place, op, FIRST_OWN, (const char *const[]){"type", NULL}));

    TD_TRY(td_call_init(call, op, message->arena, message->error));
    TD_TRY(decode_operand(message, root, &op->params[DTYPE], false, &call->operands[DTYPE]));
    TD_TRY(set_integers(&call->operands[SHAPE], shape->dims, shape->rank, false, message->error));
    for (int i = FIRST_OWN; op->params[i].name; i++)
        TD_TRY(decode_operand(message, &place, &op->params[i], false, &call->operands[i]));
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
    static const char *const fields[] = {"index", "count", "shape", NULL};
    struct td_place field;
    struct td_shape whole;
    int64_t index;
    int64_t count;
    TD_TRY(td_message_check_fields(message, place, fields));
    td_place_enter(&field, place, "index");
    TD_TRY(td_message_integer(message, &field, &index));
    td_place_enter(&field, place, "count");
    TD_TRY(td_message_integer(message, &field, &count));
    td_place_enter(&field, place, "shape");
    TD_TRY(td_message_shape(message, &field, false, &whole));
    return td_shard_init(shard, index, count, &whole, shape, message->error);
}

static td_status decode_variable(struct td_message *message, const struct td_place *root,
                                 const struct td_op *unused, struct td_request *request) {
    (void)unused;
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

static td_status open_message(struct td_message *message, const struct td_body *body) {
    if (!body->file)
        return td_document_parse(&message->document, body->json, body->json_length, message->error);
    const json_t *text = json_object_get(body->file->metadata, "json");
    const size_t length = json_string_length(text);
    if (!text)
        return TD_OK;
    char *padded = td_arena_alloc(message->arena, length + TD_TEXT_PADDING, 1);
    if (!padded)
        return td_out_of_memory(message->error, length);
    memcpy(padded, json_string_value(text), length);
    return td_document_parse(&message->document, padded, length, message->error);
}

static td_status check_all_taken(const struct td_safetensors_reader *file, td_error *error) {
    for (size_t i = 0; file && i < file->count; i++) {
        if (file->tensors[i].tensor)
            return td_invalid(error,
                              "the tensor \"%.255s\" matches no argument, or one that the "
                              "document gives too",
                              file->tensors[i].name);
    }
    return TD_OK;
}

typedef td_status decoder(struct td_message *message, const struct td_place *root,
                          const struct td_op *op, struct td_request *request);

static td_status decode(decoder *read, const struct td_body *body, const struct td_op *op,
                        struct td_request *request, td_error *error) {
    struct td_message message = {.document.must_be_quick = body->must_be_quick,
                                 .file = body->file,
                                 .arena = &request->arena,
                                 .error = error};
    td_status status = open_message(&message, body);
    if (status == TD_OK) {
        struct td_place root = {message.document.root};
        root.name = root.path;
        status = read(&message, &root, op, request);
    }
    td_document_fini(&message.document);
    return status == TD_OK ? check_all_taken(body->file, error) : status;
}

td_status td_decode_op(const struct td_body *body, const struct td_op *op,
                       struct td_request *request, td_error *error) {
    return decode(decode_single, body, op, request, error);
}

td_status td_decode_batch(const struct td_body *body, struct td_request *request, td_error *error) {
    return decode(decode_batch, body, NULL, request, error);
}

td_status td_decode_variable(const struct td_body *body, struct td_request *request,
                             td_error *error) {
    return decode(decode_variable, body, NULL, request, error);
}

td_status td_decode_slice(const char *text, const char *name, struct td_call *call,
                          struct td_arena *arena, td_error *error) {
    struct td_slice_terms terms;
    TD_TRY(td_slice_parse(text, &terms, error));
    const struct {
        const char *name;
        const int64_t *numbers;
        bool scalar;
    } arguments[] = {
        {"begin", terms.begin, false},
        {"end", terms.end, false},
        {"strides", terms.strides, false},
        {"begin_mask", &terms.begin_mask, true},
        {"end_mask", &terms.end_mask, true},
        {"ellipsis_mask", &terms.ellipsis_mask, true},
        {"new_axis_mask", &terms.new_axis_mask, true},
        {"shrink_axis_mask", &terms.shrink_axis_mask, true},
    };
    TD_TRY(td_call_init(call, td_op_find("StridedSlice"), arena, error));
    call->operands[0].name = name;
    for (size_t i = 0; i < sizeof arguments / sizeof *arguments; i++)
        TD_TRY(set_integers(find_operand(call, arguments[i].name), arguments[i].numbers,
                            terms.count, arguments[i].scalar, error));
    return TD_OK;
}
