#include "proto/arguments.h"

static td_status decode_attribute(struct td_message *message, const struct td_place *place,
                                  const struct td_param *param, struct td_operand *operand) {
    operand->has_number = true;
    if (param->kind == TD_PARAM_FLAG) {
        bool flag;
        TD_TRY(td_message_flag(message, place, &flag));
        operand->number = flag;
    } else if (param->kind == TD_PARAM_CHOICE) {
        int choice;
        TD_TRY(td_message_choice(message, place, param->choices, &choice));
        operand->number = choice;
    } else {
        td_dtype dtype;
        TD_TRY(td_message_dtype(message, place, &dtype));
        operand->number = dtype;
    }
    return TD_OK;
}

// An object with a name stands for a stored variable, unless it brings data of its own.
static bool is_reference(const struct td_message *message, const struct td_place *place) {
    return json_object_get(place->node, "name") && !json_object_get(place->node, "data") &&
           !(message->file && json_object_get(message->file->header, place->path));
}

// Takes all that a description of a variable holds, so that one can be sent back as it is.
static td_status read_reference(struct td_message *message, const struct td_place *place,
                                struct td_operand *operand) {
    static const char *const fields[] = {"name",    "dtype", "shape",        "shard",
                                         "version", "bytes", "data_omitted", NULL};
    struct td_place field;
    TD_TRY(td_message_check_fields(message, place, fields));
    struct {
        struct td_layout layout;
        struct td_shape shape, table_shape;
    } *room = td_arena_alloc(message->arena, 1, sizeof *room);
    if (!room)
        return td_out_of_memory(message->error, sizeof *room);
    struct td_layout *layout = &room->layout;
    operand->layout = layout;
    td_place_enter(&field, place, "dtype");
    if (td_place_is_given(&field))
        TD_TRY(td_message_dtype(message, &field, &layout->dtype));
    td_place_enter(&field, place, "shape");
    if (td_place_is_given(&field)) {
        TD_TRY(td_message_shape(message, &field, false, &room->shape));
        layout->shape = &room->shape;
    }
    td_place_enter(&field, place, "shard");
    if (td_place_is_given(&field)) {
        TD_TRY(td_message_shard(message, &field, &layout->shard_index, &layout->shard_count,
                                &room->table_shape));
        layout->table_shape = &room->table_shape;
    }
    td_place_enter(&field, place, "name");
    return td_message_name(message, &field, &operand->name);
}

td_status td_arguments_read(struct td_message *message, const struct td_place *parent,
                            const struct td_param *param, bool takes_names,
                            struct td_operand *operand) {
    struct td_place place;
    td_place_enter(&place, parent, param->name);
    if (td_param_is_attribute(param))
        return td_place_is_given(&place) ? decode_attribute(message, &place, param, operand)
                                         : TD_OK;
    if (takes_names && json_is_string(place.node)) {
        operand->layout = &td_layout_whole;
        return td_message_name(message, &place, &operand->name);
    }
    if (td_message_is_list(&place))
        return td_message_list(message, &place, operand);
    if (takes_names && is_reference(message, &place))
        return read_reference(message, &place, operand);
    const td_dtype untyped_as = td_param_is_index(param)       ? TD_INT64
                                : param->kind == TD_PARAM_REAL ? TD_FLOAT64
                                                               : TD_NO_DTYPE;
    return td_message_tensor(message, &place, untyped_as, operand);
}

td_status td_arguments_check_fields(struct td_message *message, const struct td_place *place,
                                    const struct td_op *op, int first, const char *const *others) {
    const char *fields[TD_MAX_PARAMS + 4] = {0};
    const char **next = fields;
    for (const struct td_param *param = op->params + first; param->name; param++)
        *next++ = param->name;
    while (*others)
        *next++ = *others++;
    return td_message_check_fields(message, place, fields);
}
