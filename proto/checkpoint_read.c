#include <errno.h>
#include <stdlib.h>

#include "core/memory.h"
#include "proto/checkpoint.h"
#include "proto/document.h"
#include "proto/packed_list.h"

// Reads the numbers in one member of a description. jansson would take more memory for the runs of
// a ragged list than its elements do. After a failure it reads nothing more.
struct scanner {
    const char *at;
    const char *end;
    bool failed;
};

static struct scanner scan_member(const struct td_document *document, const json_t *object,
                                  const char *key) {
    const struct td_literal *literal = td_document_literal(document, json_object_get(object, key));
    return literal ? (struct scanner){literal->text, literal->text + literal->length}
                   : (struct scanner){.failed = true};
}

// Moves past `text` if it comes next.
static bool skip(struct scanner *scanner, const char *text) {
    if (scanner->failed)
        return false;
    const char *at = scanner->at + strspn(scanner->at, " \t\r\n");
    if (strncmp(at, text, strlen(text)) != 0)
        return false;
    scanner->at = at + strlen(text);
    return true;
}

static void expect(struct scanner *scanner, const char *text) {
    scanner->failed = !skip(scanner, text);
}

static int64_t scan_integer(struct scanner *scanner, int64_t lowest) {
    if (scanner->failed)
        return lowest;
    char *end;
    errno = 0;
    const int64_t number = strtoll(scanner->at, &end, 10);
    scanner->failed = end == scanner->at || errno != 0 || number < lowest;
    scanner->at = end;
    return scanner->failed ? lowest : number;
}

// Moves to an array's item of that index. Returns false at the array's end.
static bool next_item(struct scanner *scanner, int64_t index) {
    if (index == 0)
        expect(scanner, "[");
    if (skip(scanner, "]"))
        return false;
    if (index > 0)
        expect(scanner, ",");
    return !scanner->failed;
}

static void scan_shape(struct scanner *scanner, int64_t lowest, struct td_shape *shape) {
    for (shape->rank = 0; next_item(scanner, shape->rank);) {
        if (shape->rank == TD_MAX_RANK)
            scanner->failed = true;
        else
            shape->dims[shape->rank++] = scan_integer(scanner, lowest);
    }
}

static bool is_whole(const struct scanner *scanner) {
    return !scanner->failed && scanner->at == scanner->end;
}

static td_status malformed(td_error *error) {
    return td_invalid(error, "its description in __metadata__.tensord does not fit it");
}

static bool next_run(struct scanner *scanner, int64_t index, struct td_run *run) {
    if (!next_item(scanner, index))
        return false;
    expect(scanner, "[");
    run->count = scan_integer(scanner, 1);
    expect(scanner, ",");
    run->shape.rank = TD_UNSET_RANK;
    if (!skip(scanner, "null"))
        scan_shape(scanner, 0, &run->shape);
    expect(scanner, "]");
    return !scanner->failed;
}

// Checks that the runs cut up exactly the tensor's data, and gives the list's length.
static td_status check_runs(const struct td_named_tensor *named, struct scanner runs,
                            const struct td_shape *element_shape, int64_t *length,
                            td_error *error) {
    const size_t data_bytes = named->end - named->begin;
    size_t left = data_bytes;
    struct td_run run;
    *length = 0;
    for (int64_t i = 0; next_run(&runs, i, &run); i++) {
        if (td_run_check(&run, named->dtype, element_shape, data_bytes, &left, error) != TD_OK ||
            __builtin_add_overflow(*length, run.count, length))
            return malformed(error);
    }
    return is_whole(&runs) && left == 0 ? TD_OK : malformed(error);
}

static td_status allocate_list(struct td_named_tensor *named, const struct td_document *document,
                               const json_t *description, td_error *error) {
    struct scanner declared = scan_member(document, description, "element_shape");
    struct scanner runs = scan_member(document, description, "runs");
    struct td_shape element_shape = {.rank = TD_UNKNOWN};
    if (!skip(&declared, "-1"))
        scan_shape(&declared, TD_UNKNOWN, &element_shape);
    if (!is_whole(&declared))
        return malformed(error);
    int64_t length;
    TD_TRY(check_runs(named, runs, &element_shape, &length, error));
    TD_TRY(td_list_create(named->dtype, &element_shape, length, &named->list, error));

    struct td_run run;
    for (int64_t i = 0, first = 0; next_run(&runs, i, &run); i++, first += run.count)
        TD_TRY(td_run_allocate(&run, named->list, first, error));
    return TD_OK;
}

static td_status mark_shard(struct td_tensor *tensor, const struct td_document *document,
                            const json_t *description, td_error *error) {
    struct scanner indices = scan_member(document, description, "index");
    struct scanner counts = scan_member(document, description, "count");
    struct scanner shape = scan_member(document, description, "shape");
    const int64_t index = scan_integer(&indices, INT64_MIN);
    const int64_t count = scan_integer(&counts, INT64_MIN);
    struct td_shape whole;
    scan_shape(&shape, 0, &whole);
    if (!is_whole(&indices) || !is_whole(&counts) || !is_whole(&shape))
        return malformed(error);
    return td_shard_init(&tensor->shard, index, count, &whole, &tensor->shape, error);
}

static td_status allocate_variable(struct td_named_tensor *named,
                                   const struct td_document *document, td_error *error) {
    const json_t *list = json_object_get(json_object_get(document->root, "lists"), named->name);
    const json_t *shard = json_object_get(json_object_get(document->root, "shards"), named->name);
    TD_TRY(td_name_check(named->name, strlen(named->name), error));
    if (list)
        return allocate_list(named, document, list, error);
    TD_TRY(td_safetensors_allocate(named, error));
    return shard ? mark_shard(named->tensor, document, shard, error) : TD_OK;
}

static td_status allocate_described(struct td_safetensors_reader *file, const char *text,
                                    struct td_document *document, td_error *error) {
    TD_TRY(td_safetensors_drop_header(file, error));
    if (td_document_parse(document, text, strlen(text), error) != TD_OK) {
        td_error_prefix(error, "__metadata__.tensord: ");
        return error->status;
    }
    for (size_t i = 0; i < file->count; i++) {
        if (allocate_variable(&file->tensors[i], document, error) != TD_OK)
            return td_safetensors_blame(&file->tensors[i], error);
    }
    return TD_OK;
}

static td_status allocate_variables(struct td_safetensors_reader *file, td_error *error) {
    const char *given = json_string_value(json_object_get(file->metadata, "tensord"));
    const char *text = given ? given : "{}";
    const size_t length = strlen(text);
    char *padded = td_calloc(1, length + TD_TEXT_PADDING);
    if (!padded)
        return td_out_of_memory(error, length);
    memcpy(padded, text, length + 1);
    struct td_document document = {0};
    const td_status status = allocate_described(file, padded, &document, error);
    td_document_fini(&document);
    td_free(padded);
    return status;
}

void td_checkpoint_begin(struct td_safetensors_reader *file) {
    file->allocate = allocate_variables;
}

static td_status add_put(const struct td_named_tensor *named, struct td_call *call,
                         struct td_arena *arena, td_error *error) {
    const size_t length = strlen(named->name);
    TD_TRY(td_call_init(call, &td_op_put, arena, error));
    call->store_as = td_arena_copy(arena, named->name, length);
    if (!call->store_as)
        return td_out_of_memory(error, length);
    call->operands[0].value = td_value_ref((struct td_value){named->tensor, named->list});
    if (named->tensor)
        call->shard = named->tensor->shard;
    return TD_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct td_call *)a)->store_as, ((const struct td_call *)b)->store_as);
}

td_status td_checkpoint_read(struct td_safetensors_reader *file, enum td_if_exists if_exists,
                             struct td_request *request, td_error *error) {
    TD_TRY(td_request_add_calls(request, file->count, error));
    for (size_t i = 0; i < file->count; i++) {
        request->calls[i].if_exists = if_exists;
        TD_TRY(add_put(&file->tensors[i], &request->calls[i], &request->arena, error));
    }
    qsort(request->calls, request->count, sizeof *request->calls, by_name);
    td_safetensors_reader_fini(file);
    return TD_OK;
}
