#include "proto/message.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "core/text.h"
#include "proto/packed_list.h"

static td_status parse(struct td_message *message, const struct td_body *body) {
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

// A few bytes of runs can stand for millions of elements.
static bool has_packed_list(const struct td_safetensors_reader *file) {
    for (size_t i = 0; file && i < file->count; i++) {
        if (strstr(file->tensors[i].name, "elements.runs"))
            return true;
    }
    return false;
}

td_status td_message_open(struct td_message *message, const struct td_body *body,
                          struct td_arena *arena, td_error *error) {
    *message = (struct td_message){.file = body->file, .arena = arena, .error = error};
    message->document.must_be_quick = body->must_be_quick;
    if (body->must_be_quick && has_packed_list(body->file))
        return TD_WOULD_BLOCK;
    TD_TRY(parse(message, body));
    message->root.node = message->document.root;
    message->root.name = message->root.path;
    return TD_OK;
}

td_status td_message_close(struct td_message *message, td_status status) {
    td_document_fini(&message->document);
    return status == TD_OK ? check_all_taken(message->file, message->error) : status;
}

// Paths are made of the contract's own words and of indices, so they always fit.
static void enter(struct td_place *place, const struct td_place *parent, json_t *node,
                  const char *key) {
    char *end = stpcpy(place->path, parent->path);
    if (end > place->path)
        *end++ = '.';
    stpcpy(end, key);
    place->node = node;
    place->name = place->path + (parent->name - parent->path);
}

void td_place_enter(struct td_place *place, const struct td_place *parent, const char *key) {
    enter(place, parent, json_object_get(parent->node, key), key);
}

void td_place_enter_element(struct td_place *place, const struct td_place *parent, size_t index) {
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    enter(place, parent, json_array_get(parent->node, index), key);
}

static const char *subject(const struct td_place *place) {
    return *place->name ? place->name : "the body";
}

td_status td_message_refuse(struct td_message *message, const struct td_place *place,
                            const char *expected) {
    const struct td_literal *literal = td_document_literal(&message->document, place->node);
    td_error *error = message->error;
    if (literal)
        return td_invalid(error, "%s is %.*s%s; expected %s", subject(place),
                          (int)MIN(literal->length, 40), literal->text,
                          literal->length > 40 ? "..." : "", expected);
    if (json_is_string(place->node))
        return td_invalid(error, "%s is \"%.64s\"; expected %s", subject(place),
                          json_string_value(place->node), expected);
    const char *found = !place->node                  ? "missing"
                        : json_is_object(place->node) ? "an object"
                        : json_is_array(place->node)  ? "an array"
                                                      : "null";
    return td_invalid(error, "%s is %s; expected %s", subject(place), found, expected);
}

td_status td_message_check_fields(struct td_message *message, const struct td_place *place,
                                  const char *const *fields) {
    if (!json_is_object(place->node))
        return td_message_refuse(message, place, "an object");
    const char *key;
    json_t *value;
    json_object_foreach (place->node, key, value) {
        if (td_word_find(fields, key) >= 0)
            continue;
        td_word_refuse(fields, key, "field", message->error);
        if (*place->name)
            td_error_prefix(message->error, "%s: ", place->name);
        return TD_INVALID_ARGUMENT;
    }
    return TD_OK;
}

td_status td_message_name(struct td_message *message, const struct td_place *place,
                          const char **name) {
    if (!json_is_string(place->node))
        return td_message_refuse(message, place, "a variable's name");
    const char *text = json_string_value(place->node);
    const size_t length = json_string_length(place->node);
    if (td_name_check(text, length, message->error) != TD_OK) {
        td_error_prefix(message->error, "%s: ", place->name);
        return TD_INVALID_ARGUMENT;
    }
    *name = td_arena_copy(message->arena, text, length);
    return *name ? TD_OK : td_out_of_memory(message->error, length);
}

static bool is_word(const struct td_literal *literal, const char *word) {
    return literal && literal->length == strlen(word) && !memcmp(literal->text, word, strlen(word));
}

td_status td_message_flag(struct td_message *message, const struct td_place *place, bool *flag) {
    const struct td_literal *literal = td_document_literal(&message->document, place->node);
    *flag = is_word(literal, "true");
    return *flag || is_word(literal, "false") ? TD_OK
                                              : td_message_refuse(message, place, "true or false");
}

td_status td_message_choice(struct td_message *message, const struct td_place *place,
                            const char *const *choices, int *choice) {
    if (!json_is_string(place->node))
        return td_message_refuse(message, place, "a string");
    *choice = td_word_find(choices, json_string_value(place->node));
    if (*choice >= 0)
        return TD_OK;
    return td_word_refuse(choices, json_string_value(place->node), place->name, message->error);
}

td_status td_message_dtype(struct td_message *message, const struct td_place *place,
                           td_dtype *dtype) {
    if (!json_is_string(place->node))
        return td_message_refuse(message, place, "a dtype such as \"float32\"");
    if (td_dtype_parse(json_string_value(place->node), dtype, message->error) == TD_OK)
        return TD_OK;
    td_error_prefix(message->error, "%s: ", place->name);
    return TD_INVALID_ARGUMENT;
}

// Reads one integer, which gives a rank of TD_UNKNOWN, or an array of a few.
static td_status read_integers(struct td_message *message, const struct td_place *place,
                               const char *expected, struct td_shape *numbers) {
    const struct td_literal *literal = td_document_literal(&message->document, place->node);
    struct td_tensor *tensor;
    if (!literal)
        return td_message_refuse(message, place, expected);
    TD_TRY(td_literal_read(literal, place->name, TD_INT64, NULL, &tensor, message->error));
    const bool fits = tensor->shape.rank <= 1 && tensor->count <= TD_MAX_RANK;
    if (fits) {
        numbers->rank = tensor->shape.rank == 0 ? TD_UNKNOWN : (int)tensor->count;
        memcpy(numbers->dims, tensor->data, tensor->bytes);
    }
    td_tensor_unref(tensor);
    return fits ? TD_OK : td_message_refuse(message, place, expected);
}

td_status td_message_integer(struct td_message *message, const struct td_place *place,
                             int64_t *number) {
    struct td_shape numbers = {0};
    TD_TRY(read_integers(message, place, "an integer", &numbers));
    *number = numbers.dims[0];
    return numbers.rank == TD_UNKNOWN ? TD_OK : td_message_refuse(message, place, "an integer");
}

td_status td_message_shape(struct td_message *message, const struct td_place *place, bool partial,
                           struct td_shape *shape) {
    const char *expected = partial ? "-1, or an array of at most 16 sizes, each of which may be -1"
                                   : "an array of at most 16 sizes, none negative";
    *shape = (struct td_shape){0};
    TD_TRY(read_integers(message, place, expected, shape));
    bool valid = shape->rank != TD_UNKNOWN || (partial && shape->dims[0] == TD_UNKNOWN);
    for (int i = 0; i < shape->rank; i++)
        valid &= shape->dims[i] >= (partial ? TD_UNKNOWN : 0);
    return valid ? TD_OK : td_message_refuse(message, place, expected);
}

td_status td_message_shard(struct td_message *message, const struct td_place *place, int64_t *index,
                           int64_t *count, struct td_shape *whole) {
    static const char *const fields[] = {"index", "count", "shape", NULL};
    struct td_place field;
    TD_TRY(td_message_check_fields(message, place, fields));
    td_place_enter(&field, place, "count");
    TD_TRY(td_message_integer(message, &field, count));
    td_place_enter(&field, place, "index");
    TD_TRY(td_message_integer(message, &field, index));
    if (*index < 0 || *index >= *count)
        return td_invalid(message->error, "%s = %" PRId64 " is not in [0, %" PRId64 ")", field.name,
                          *index, *count);
    td_place_enter(&field, place, "shape");
    return td_message_shape(message, &field, false, whole);
}

// A tensor's numbers. A lone non-finite one is a string, which jansson was left to parse.
static td_status find_data(struct td_message *message, const struct td_place *place,
                           struct td_literal *data) {
    static const char words[][16 + TD_TEXT_PADDING] = {"NaN", "Infinity", "-Infinity"};
    const struct td_literal *literal = td_document_literal(&message->document, place->node);
    if (literal) {
        *data = *literal;
        return TD_OK;
    }
    for (size_t i = 0; json_is_string(place->node) && i < sizeof words / sizeof *words; i++) {
        if (strcmp(json_string_value(place->node), words[i]) == 0) {
            *data = (struct td_literal){words[i], strlen(words[i]), words[i]};
            return TD_OK;
        }
    }
    return td_message_refuse(message, place, "a number, a boolean or an array of them");
}

// Reads {"dtype", "shape", "data"}, where `data` is absent if the tensor was lifted out.
static td_status read_tensor_object(struct td_message *message, const struct td_place *place,
                                    td_dtype *dtype, struct td_operand *operand) {
    static const char *const fields[] = {"dtype", "shape",   "data", "shard",
                                         "name",  "version", NULL};
    struct td_place field;
    TD_TRY(td_message_check_fields(message, place, fields));
    td_place_enter(&field, place, "dtype");
    if (td_place_is_given(&field))
        TD_TRY(td_message_dtype(message, &field, dtype));
    td_place_enter(&field, place, "shape");
    if (td_place_is_given(&field)) {
        struct td_shape *shape = td_arena_alloc(message->arena, 1, sizeof *shape);
        if (!shape)
            return td_out_of_memory(message->error, sizeof *shape);
        TD_TRY(td_message_shape(message, &field, false, shape));
        operand->literal_shape = shape;
    }
    td_place_enter(&field, place, "data");
    if (operand->value.tensor && !td_place_is_given(&field))
        return TD_OK;
    return find_data(message, &field, &operand->literal);
}

static td_status check_lifted(struct td_message *message, const struct td_place *place,
                              td_dtype dtype, const struct td_operand *operand) {
    const struct td_tensor *lifted = operand->value.tensor;
    const struct td_shape *shape = operand->literal_shape;
    if (operand->literal.text)
        return td_invalid(message->error, "%s is given twice: in the document, and as a tensor",
                          *place->name ? place->name : "data");
    if ((dtype && dtype != lifted->dtype) || (shape && !td_shape_equal(shape, &lifted->shape)))
        return td_invalid(message->error, "%s: the document disagrees with the tensor, %s %s",
                          subject(place), td_dtype_name(lifted->dtype),
                          TD_SHAPE_TEXT(&lifted->shape));
    return TD_OK;
}

td_status td_message_tensor(struct td_message *message, const struct td_place *place,
                            td_dtype untyped_as, struct td_operand *operand) {
    td_dtype dtype = TD_NO_DTYPE;
    if (message->file && !operand->value.tensor)
        operand->value.tensor = td_safetensors_take(message->file, place->path);
    if (json_is_object(place->node))
        TD_TRY(read_tensor_object(message, place, &dtype, operand));
    else if (td_place_is_given(place))
        TD_TRY(find_data(message, place, &operand->literal));

    if (operand->value.tensor)
        return check_lifted(message, place, dtype, operand);
    dtype = dtype ? dtype : untyped_as;
    if (!dtype || !operand->literal.text)
        return TD_OK;
    TD_TRY(td_literal_read(&operand->literal, *place->name ? place->name : "data", dtype,
                           operand->literal_shape, &operand->value.tensor, message->error));
    operand->literal = (struct td_literal){0};
    return TD_OK;
}

bool td_message_is_list(const struct td_place *place) {
    return json_object_get(place->node, "elements") ||
           json_object_get(place->node, "element_dtype");
}

static td_status read_element(struct td_message *message, const struct td_place *place,
                              struct td_list *list, int64_t index) {
    struct td_operand read = {0};
    const td_status status = td_message_tensor(message, place, list->dtype, &read);
    const struct td_tensor *element = read.value.tensor;
    td_list_exchange(list, index, read.value.tensor);
    TD_TRY(status);
    if (element && element->dtype != list->dtype)
        return td_invalid(message->error, "%s is %s, but element_dtype is %s", place->name,
                          td_dtype_name(element->dtype), td_dtype_name(list->dtype));
    if (element && !td_shape_matches(&list->element_shape, &element->shape))
        return td_invalid(message->error, "%s has shape %s, but element_shape is %s", place->name,
                          TD_SHAPE_TEXT(&element->shape), TD_SHAPE_TEXT(&list->element_shape));
    return TD_OK;
}

static struct td_tensor *take_member(struct td_message *message, const struct td_place *parent,
                                     const char *key) {
    struct td_place member;
    td_place_enter(&member, parent, key);
    return td_safetensors_take(message->file, member.path);
}

static td_status read_packed(struct td_message *message, const struct td_place *place,
                             td_dtype dtype, const struct td_shape *shape, struct td_list **list) {
    struct td_tensor *runs = take_member(message, place, "runs");
    struct td_tensor *data = take_member(message, place, "data");
    td_status status;
    if (!runs || !data || json_object_size(place->node) > 0)
        status = td_invalid(message->error,
                            "a packed list is an empty object, with runs and data lifted out");
    else if (data->dtype != dtype)
        status = td_invalid(message->error, "data is %s, but element_dtype is %s",
                            td_dtype_name(data->dtype), td_dtype_name(dtype));
    else
        status = td_packed_list_read(runs, data, shape, list, message->error);
    if (status != TD_OK)
        td_error_prefix(message->error, "%s: ", place->name);
    td_tensor_unref(runs);
    td_tensor_unref(data);
    return status;
}

td_status td_message_list(struct td_message *message, const struct td_place *place,
                          struct td_operand *operand) {
    static const char *const fields[] = {"element_dtype", "element_shape", "elements", "length",
                                         "name",          "version",       NULL};
    struct td_place field;
    td_dtype dtype = TD_NO_DTYPE;
    struct td_shape shape = {.rank = TD_UNKNOWN};
    TD_TRY(td_message_check_fields(message, place, fields));
    td_place_enter(&field, place, "element_dtype");
    TD_TRY(td_message_dtype(message, &field, &dtype));
    td_place_enter(&field, place, "element_shape");
    if (td_place_is_given(&field))
        TD_TRY(td_message_shape(message, &field, true, &shape));
    td_place_enter(&field, place, "elements");
    if (message->file && json_is_object(field.node))
        return read_packed(message, &field, dtype, &shape, &operand->value.list);
    if (!json_is_array(field.node))
        return td_message_refuse(message, &field, "an array of tensors and nulls");

    const size_t length = json_array_size(field.node);
    TD_TRY(td_list_create(dtype, &shape, (int64_t)length, &operand->value.list, message->error));
    for (size_t i = 0; i < length; i++) {
        struct td_place element;
        td_place_enter_element(&element, &field, i);
        TD_TRY(read_element(message, &element, operand->value.list, (int64_t)i));
    }
    return TD_OK;
}
