#include "proto/json.h"

#include <setjmp.h>

#include "core/memory.h"

// jansson's lexer overruns its buffer if an allocation fails. So a parse takes its memory from an
// arena, and when that runs out, jumps out of jansson and leaves the pieces to the arena.
static _Thread_local struct {
    struct td_arena *arena; // NULL outside a parse
    jmp_buf escape;
} parsing;

static void *allocate(size_t bytes) {
    if (!parsing.arena)
        return td_alloc(bytes);
    void *block = td_arena_alloc(parsing.arena, bytes, 1);
    if (!block)
        longjmp(parsing.escape, 1);
    return block;
}

static void release(void *block) {
    if (!parsing.arena)
        td_free(block);
}

// Before main, so that no value can be made with one allocator and freed with the other.
__attribute__((constructor)) static void configure_jansson(void) {
    json_set_alloc_funcs(allocate, release);
    json_object_seed(0);
}

td_status td_json_parse(const char *text, size_t length, struct td_arena *arena, json_t **root,
                        json_error_t *problem, td_error *error) {
    if (setjmp(parsing.escape)) {
        parsing.arena = NULL;
        return td_out_of_memory(error, length);
    }
    parsing.arena = arena;
    *root = json_loadb(text, length, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, problem);
    parsing.arena = NULL;
    return *root ? TD_OK : TD_INVALID_ARGUMENT;
}

json_t *td_json_load(const char *text, size_t length) {
    struct td_arena arena = {0};
    json_t *root = NULL;
    const td_status status =
        td_json_parse(text, length, &arena, &root, &(json_error_t){0}, &(td_error){0});
    json_t *copy = status == TD_OK ? json_deep_copy(root) : NULL;
    td_arena_fini(&arena);
    return copy;
}

json_t *td_json_with_item(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *td_json_with_field(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

bool td_json_read_shape(const json_t *node, int64_t lowest, struct td_shape *shape) {
    if (!json_is_array(node) || json_array_size(node) > TD_MAX_RANK)
        return false;
    shape->rank = (int)json_array_size(node);
    for (int i = 0; i < shape->rank; i++) {
        const json_t *dim = json_array_get(node, (size_t)i);
        shape->dims[i] = json_integer_value(dim);
        if (!json_is_integer(dim) || shape->dims[i] < lowest)
            return false;
    }
    return true;
}

static int add_dumped(const char *text, size_t length, void *out) {
    td_buffer_add(out, text, length);
    return 0;
}

// At 15 digits, an example's 0.1 is written as it was given.
void td_json_add(struct td_buffer *out, const json_t *value) {
    const size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    if (!value || json_dump_callback(value, add_dumped, out, flags) != 0)
        out->refused = out->length + 1;
}

void td_json_add_string(struct td_buffer *out, const char *text, size_t length) {
    json_t *string = json_stringn_nocheck(text, length);
    td_json_add(out, string);
    json_decref(string);
}

void td_json_add_separator(struct td_buffer *out) {
    if (out->length > 0 && out->data[out->length - 1] != '{' && out->data[out->length - 1] != '[')
        td_buffer_add_text(out, ",");
}

void td_json_add_key(struct td_buffer *out, const char *key) {
    td_json_add_separator(out);
    td_buffer_add_text(out, "\"");
    td_buffer_add_text(out, key);
    td_buffer_add_text(out, "\":");
}

void td_json_add_shape(struct td_buffer *out, const struct td_shape *shape) {
    if (shape->rank == TD_UNKNOWN) {
        td_buffer_add_integer(out, TD_UNKNOWN);
        return;
    }
    td_buffer_add_text(out, "[");
    for (int i = 0; i < shape->rank; i++) {
        td_json_add_separator(out);
        td_buffer_add_integer(out, shape->dims[i]);
    }
    td_buffer_add_text(out, "]");
}

void td_json_add_shard(struct td_buffer *out, const struct td_summary *summary) {
    struct td_shape whole = summary->shape;
    whole.dims[0] = summary->shard.rows;
    td_buffer_add_text(out, "{\"index\":");
    td_buffer_add_integer(out, summary->shard.index);
    td_json_add_key(out, "count");
    td_buffer_add_integer(out, summary->shard.count);
    td_json_add_key(out, "shape");
    td_json_add_shape(out, &whole);
    td_buffer_add_text(out, "}");
}
