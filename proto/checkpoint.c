#include "proto/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/json.h"
#include "proto/packed_list.h"

static void describe_list(struct td_buffer *out, const struct td_output *variable) {
    const struct td_list *list = variable->value.list;
    td_buffer_add_text(out, "{\"element_shape\":");
    td_json_add_shape(out, &list->element_shape);
    td_buffer_add_text(out, ",\"runs\":[");
    for (int64_t first = 0, end; first < list->length; first = end) {
        const struct td_tensor *element = list->elements[first];
        end = td_list_run_end(list, first);
        td_json_add_separator(out);
        td_buffer_add_format(out, "[%" PRId64 ",%s", end - first, element ? "" : "null");
        if (element)
            td_json_add_shape(out, &element->shape);
        td_buffer_add_text(out, "]");
    }
    td_buffer_add_text(out, "]}");
}

// Adds the lists or the shards, as an object by name. Returns whether there were any.
static bool describe(struct td_buffer *out, const struct td_output *variables, size_t count,
                     bool lists) {
    bool any = false;
    td_json_add_key(out, lists ? "lists" : "shards");
    td_buffer_add_text(out, "{");
    for (const struct td_output *variable = variables; count-- > 0; variable++) {
        if (lists ? !variable->summary.is_list : variable->summary.shard.count == 0)
            continue;
        any = true;
        td_json_add_separator(out);
        td_json_add_string(out, variable->name, strlen(variable->name));
        td_buffer_add_text(out, ":");
        if (lists)
            describe_list(out, variable);
        else
            td_json_add_shard(out, &variable->summary);
    }
    td_buffer_add_text(out, "}");
    return any;
}

static void begin_header(struct td_buffer *header, const struct td_output *variables,
                         size_t count) {
    struct td_buffer extras = {0};
    td_buffer_add_text(&extras, "{");
    const bool has_lists = describe(&extras, variables, count, true);
    const bool has_shards = describe(&extras, variables, count, false);
    td_buffer_add_text(&extras, "}");

    struct td_buffer metadata = {.refused = extras.refused};
    td_buffer_add_text(&metadata, "\"format\":\"pt\""); // Hugging Face's loaders ask for it
    if (has_lists || has_shards) {
        td_json_add_key(&metadata, "tensord");
        td_json_add_string(&metadata, extras.data, extras.length);
    }
    td_safetensors_begin(header, &metadata);
    td_buffer_fini(&metadata);
    td_buffer_fini(&extras);
}

td_status td_checkpoint_write(const struct td_output *variables, size_t count,
                              struct td_stream *stream, td_error *error) {
    begin_header(&stream->head, variables, count);
    size_t offset = 0;
    for (size_t width = 8; width > 0; width /= 2) {
        for (size_t i = 0; i < count; i++) {
            const struct td_summary *summary = &variables[i].summary;
            if (td_dtype_size(summary->dtype) != width)
                continue;
            const struct td_shape flat = {1, {(int64_t)(summary->bytes / width)}};
            td_safetensors_add(&stream->head, variables[i].name, summary->dtype,
                               summary->is_list ? &flat : &summary->shape, &offset);
            td_stream_add(stream, &variables[i]);
        }
    }
    td_safetensors_end(&stream->head);
    if (stream->head.length > TD_MAX_SAFETENSORS_HEADER)
        return td_fail(error, TD_TOO_LARGE,
                       "the file's header would take %zu bytes, above the limit of %d; export "
                       "fewer variables at a time with ?prefix=",
                       stream->head.length, TD_MAX_SAFETENSORS_HEADER);
    return td_stream_check(stream, error);
}

static td_status malformed(td_error *error) {
    return td_invalid(error, "its description in __metadata__.tensord does not fit it");
}

// Cuts `count` elements of one shape off `flat`, from `*offset`.
static td_status read_run(struct td_tensor *flat, size_t *offset, const json_t *node,
                          struct td_list *list, int64_t first, int64_t count, td_error *error) {
    struct td_shape shape;
    size_t bytes;
    if (!td_json_read_shape(node, 0, &shape) || !td_shape_matches(&list->element_shape, &shape))
        return malformed(error);
    TD_TRY(td_tensor_measure(list->dtype, &shape, &bytes, error));
    for (int64_t i = first; i < first + count; i++, *offset += bytes) {
        struct td_tensor *element;
        if (bytes > flat->bytes - *offset)
            return malformed(error);
        if (bytes > 0 && bytes == flat->bytes) { // it may be too large to hold twice
            element = td_tensor_ref(flat);
            element->shape = shape;
        } else {
            TD_TRY(td_tensor_create(list->dtype, &shape, &element, error));
            memcpy(element->data, (const char *)flat->data + *offset, bytes);
        }
        td_list_exchange(list, i, element);
    }
    return TD_OK;
}

static int64_t run_length(const json_t *run) {
    return json_integer_value(json_array_get(run, 0));
}

// On failure `*list` may be left for the caller to release.
static td_status read_list(struct td_tensor *flat, const json_t *description, struct td_list **list,
                           td_error *error) {
    const json_t *declared = json_object_get(description, "element_shape");
    const json_t *runs = json_object_get(description, "runs");
    struct td_shape element_shape = {.rank = TD_UNKNOWN};
    if (!json_is_array(runs) || (json_integer_value(declared) != TD_UNKNOWN &&
                                 !td_json_read_shape(declared, TD_UNKNOWN, &element_shape)))
        return malformed(error);

    size_t at;
    json_t *run;
    int64_t length = 0;
    json_array_foreach (runs, at, run) {
        if (run_length(run) < 1 || __builtin_add_overflow(length, run_length(run), &length))
            return malformed(error);
    }
    TD_TRY(td_list_create(flat->dtype, &element_shape, length, list, error));

    size_t offset = 0;
    int64_t first = 0;
    json_array_foreach (runs, at, run) {
        const json_t *shape = json_array_get(run, 1);
        if (!json_is_null(shape))
            TD_TRY(read_run(flat, &offset, shape, *list, first, run_length(run), error));
        first += run_length(run);
    }
    return offset == flat->bytes ? TD_OK : malformed(error);
}

static td_status read_shard(const struct td_tensor *tensor, const json_t *description,
                            struct td_shard *shard, td_error *error) {
    struct td_shape whole;
    if (!td_json_read_shape(json_object_get(description, "shape"), 0, &whole))
        return malformed(error);
    return td_shard_init(shard, json_integer_value(json_object_get(description, "index")),
                         json_integer_value(json_object_get(description, "count")), &whole,
                         &tensor->shape, error);
}

static td_status read_variable(const struct td_named_tensor *named, const json_t *extras,
                               struct td_call *call, struct td_arena *arena, td_error *error) {
    const size_t length = strlen(named->name);
    TD_TRY(td_name_check(named->name, length, error));
    TD_TRY(td_call_init(call, &td_op_put, arena, error));
    call->store_as = td_arena_copy(arena, named->name, length);
    if (!call->store_as)
        return td_out_of_memory(error, length);

    const json_t *list = json_object_get(json_object_get(extras, "lists"), named->name);
    const json_t *shard = json_object_get(json_object_get(extras, "shards"), named->name);
    if (list)
        return read_list(named->tensor, list, &call->operands[0].value.list, error);
    call->operands[0].value.tensor = td_tensor_ref(named->tensor);
    return shard ? read_shard(named->tensor, shard, &call->shard, error) : TD_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct td_call *)a)->store_as, ((const struct td_call *)b)->store_as);
}

static td_status read_variables(const struct td_safetensors_reader *file, const json_t *extras,
                                enum td_if_exists if_exists, struct td_request *request,
                                td_error *error) {
    TD_TRY(td_request_add_calls(request, file->count, error));
    for (size_t i = 0; i < file->count; i++) {
        struct td_call *call = &request->calls[i];
        call->if_exists = if_exists;
        if (read_variable(&file->tensors[i], extras, call, &request->arena, error) != TD_OK) {
            td_error_prefix(error, "safetensors: \"%.255s\": ", file->tensors[i].name);
            return error->status;
        }
        // Not yet shared, so the tensor can say what it is to whoever stores it.
        if (call->operands[0].value.tensor)
            call->operands[0].value.tensor->shard = call->shard;
    }
    qsort(request->calls, request->count, sizeof *request->calls, by_name);
    return TD_OK;
}

td_status td_checkpoint_read(const struct td_safetensors_reader *file, enum td_if_exists if_exists,
                             struct td_request *request, td_error *error) {
    const json_t *text = json_object_get(file->metadata, "tensord");
    json_t *extras = NULL;
    if (text) {
        json_error_t problem;
        const td_status parsed = td_json_parse(json_string_value(text), json_string_length(text),
                                               &request->arena, &extras, &problem, error);
        if (parsed == TD_INVALID_ARGUMENT)
            return td_invalid(error, "__metadata__.tensord is not valid JSON: %s", problem.text);
        TD_TRY(parsed);
    }
    return read_variables(file, extras, if_exists, request, error);
}
