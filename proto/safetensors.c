#include "proto/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "core/memory.h"
#include "proto/json.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they travel");

enum { LENGTH_PIECE, HEADER_PIECE, DATA_PIECE };
enum { LENGTH_BYTES = sizeof(uint64_t) };

static td_status read_dtype(const struct td_named_tensor *named, td_dtype *dtype, td_error *error) {
    const char *code = json_string_value(json_object_get(named->entry, "dtype"));
    for (*dtype = TD_FLOAT16; code && *dtype < TD_DTYPE_END; ++*dtype) {
        if (strcmp(code, td_dtypes[*dtype].code) == 0)
            return TD_OK;
    }
    return td_invalid(error,
                      "its dtype %.32s is not supported; expected F16, BF16, F32, F64, I8 to I64, "
                      "U8 to U64, or BOOL",
                      code ? code : "(none)");
}

static td_status read_offsets(struct td_named_tensor *named, td_error *error) {
    struct td_shape pair;
    if (!td_json_read_shape(json_object_get(named->entry, "data_offsets"), 0, &pair) ||
        pair.rank != 2 || pair.dims[0] > pair.dims[1])
        return td_invalid(error, "its data_offsets are not [begin, end]");
    named->begin = (size_t)pair.dims[0];
    named->end = (size_t)pair.dims[1];
    return TD_OK;
}

static td_status read_type(struct td_named_tensor *named, td_error *error) {
    size_t bytes;
    TD_TRY(read_dtype(named, &named->dtype, error));
    if (!td_json_read_shape(json_object_get(named->entry, "shape"), 0, &named->shape))
        return td_invalid(error, "its shape is not an array of at most %d sizes", TD_MAX_RANK);
    TD_TRY(td_tensor_measure(named->dtype, &named->shape, &bytes, error));
    if (bytes != named->end - named->begin)
        return td_invalid(error, "%s %s takes %zu bytes, but its data_offsets span %zu",
                          td_dtype_name(named->dtype), TD_SHAPE_TEXT(&named->shape), bytes,
                          named->end - named->begin);
    return TD_OK;
}

td_status td_safetensors_allocate(struct td_named_tensor *named, td_error *error) {
    return td_tensor_create(named->dtype, &named->shape, &named->tensor, error);
}

td_status td_safetensors_blame(const struct td_named_tensor *named, td_error *error) {
    td_error_prefix(error, "safetensors: \"%.255s\": ", named->name);
    return error->status;
}

static td_status for_each_tensor(struct td_safetensors_reader *reader,
                                 td_status (*step)(struct td_named_tensor *, td_error *),
                                 td_error *error) {
    for (size_t i = 0; i < reader->count; i++) {
        if (step(&reader->tensors[i], error) != TD_OK)
            return td_safetensors_blame(&reader->tensors[i], error);
    }
    return TD_OK;
}

static int by_offsets(const void *left, const void *right) {
    const struct td_named_tensor *a = left;
    const struct td_named_tensor *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static td_status check_tiling(const struct td_safetensors_reader *reader, td_error *error) {
    size_t end = 0;
    for (size_t i = 0; i < reader->count; end = reader->tensors[i++].end) {
        if (reader->tensors[i].begin != end)
            return td_invalid(error,
                              "safetensors: \"%.255s\" starts at %zu, but the data before it "
                              "ends at %zu",
                              reader->tensors[i].name, reader->tensors[i].begin, end);
    }
    const size_t described = LENGTH_BYTES + reader->header_bytes + end;
    if (reader->expected_bytes && reader->expected_bytes != described)
        return td_invalid(error,
                          "safetensors: the header describes %zu bytes, but the file has %zu",
                          described, reader->expected_bytes);
    return TD_OK;
}

static td_status read_metadata(struct td_safetensors_reader *reader, json_t *node,
                               td_error *error) {
    bool strings = json_is_object(node) || json_is_null(node);
    const char *key;
    json_t *value;
    json_object_foreach (node, key, value)
        strings &= json_is_string(value);
    if (!strings)
        return td_invalid(error, "safetensors: __metadata__ is not an object of strings");
    reader->metadata = json_is_object(node) ? node : NULL;
    return TD_OK;
}

static td_status list_tensors(struct td_safetensors_reader *reader, td_error *error) {
    const size_t entries = json_object_size(reader->header);
    reader->tensors = td_arena_alloc(&reader->arena, entries, sizeof *reader->tensors);
    if (!reader->tensors)
        return td_out_of_memory(error, entries * sizeof *reader->tensors);
    const char *name;
    json_t *entry;
    json_object_foreach (reader->header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            TD_TRY(read_metadata(reader, entry, error));
        else
            reader->tensors[reader->count++] = (struct td_named_tensor){name, .entry = entry};
    }
    return TD_OK;
}

// Once an entry is read, its first offset is reused for the tensor's place in the file, which
// makes the header an index by name.
static json_t *place_of(const json_t *entry) {
    return json_array_get(json_object_get(entry, "data_offsets"), 0);
}

static td_status read_header(struct td_safetensors_reader *reader, td_error *error) {
    json_error_t problem;
    const td_status status = td_json_parse(reader->header_text, reader->header_bytes,
                                           &reader->arena, &reader->header, &problem, error);
    td_free(reader->header_text);
    reader->header_text = NULL;
    if (status == TD_INVALID_ARGUMENT)
        return td_invalid(error, "safetensors: the header is not valid JSON: %s", problem.text);
    TD_TRY(status);
    if (!json_is_object(reader->header))
        return td_invalid(error, "safetensors: the header is not a JSON object");

    TD_TRY(list_tensors(reader, error));
    TD_TRY(for_each_tensor(reader, read_offsets, error));
    qsort(reader->tensors, reader->count, sizeof *reader->tensors, by_offsets);
    TD_TRY(check_tiling(reader, error));
    for (size_t i = 0; i < reader->count; i++)
        json_integer_set(place_of(reader->tensors[i].entry), (json_int_t)i);
    TD_TRY(for_each_tensor(reader, read_type, error));
    return reader->allocate ? reader->allocate(reader, error)
                            : for_each_tensor(reader, td_safetensors_allocate, error);
}

td_status td_safetensors_drop_header(struct td_safetensors_reader *reader, td_error *error) {
    struct td_arena arena = {0};
    struct td_named_tensor *tensors = td_arena_alloc(&arena, reader->count, sizeof *tensors);
    bool fits = tensors != NULL;
    for (size_t i = 0; fits && i < reader->count; i++) {
        tensors[i] = reader->tensors[i];
        tensors[i].entry = NULL;
        tensors[i].name = td_arena_copy(&arena, tensors[i].name, strlen(tensors[i].name));
        fits = tensors[i].name != NULL;
    }
    td_arena_fini(fits ? &reader->arena : &arena);
    if (!fits)
        return td_out_of_memory(error, reader->count * sizeof *tensors);
    reader->arena = arena;
    reader->tensors = tensors;
    reader->header = reader->metadata = NULL;
    return TD_OK;
}

static td_status read_length(struct td_safetensors_reader *reader, td_error *error) {
    const uint64_t bytes = reader->header_bytes;
    const size_t file = reader->expected_bytes;
    if (bytes < 2 || bytes > UINT32_MAX || (file && LENGTH_BYTES + bytes > file))
        return td_invalid(error,
                          "this is not a safetensors file, or it is cut short: its first 8 bytes "
                          "give a header of %" PRIu64 " bytes",
                          bytes);
    if (bytes > TD_MAX_SAFETENSORS_HEADER)
        return td_fail(error, TD_TOO_LARGE,
                       "safetensors: a header of %" PRIu64 " bytes is longer than the limit of %d",
                       bytes, TD_MAX_SAFETENSORS_HEADER);
    reader->header_text = td_alloc(bytes);
    return reader->header_text ? TD_OK : td_out_of_memory(error, bytes);
}

static size_t bytes_in(const struct td_tensor *element) {
    return element ? element->bytes : 0;
}

size_t td_safetensors_locate(const struct td_safetensors_reader *reader,
                             struct td_safetensors_cursor *cursor, size_t offset, void **room) {
    while (cursor->tensor < reader->count && reader->tensors[cursor->tensor].end <= offset)
        *cursor = (struct td_safetensors_cursor){cursor->tensor + 1};
    if (cursor->tensor == reader->count)
        return 0;
    const struct td_named_tensor *named = &reader->tensors[cursor->tensor];
    const struct td_tensor *tensor = named->tensor;
    size_t within = offset - named->begin;
    if (named->list) {
        struct td_tensor *const *elements = named->list->elements;
        while (cursor->passed + bytes_in(elements[cursor->element]) <= within)
            cursor->passed += bytes_in(elements[cursor->element++]);
        tensor = elements[cursor->element];
        within -= cursor->passed;
    }
    *room = (char *)tensor->data + within;
    return tensor->bytes - within;
}

size_t td_safetensors_room(struct td_safetensors_reader *reader, void **room) {
    if (reader->next == DATA_PIECE)
        return td_safetensors_locate(reader, &reader->cursor, reader->filled, room);
    const bool is_header = reader->next == HEADER_PIECE;
    *room = (is_header ? reader->header_text : (char *)&reader->header_bytes) + reader->filled;
    return (is_header ? reader->header_bytes : LENGTH_BYTES) - reader->filled;
}

td_status td_safetensors_advance(struct td_safetensors_reader *reader, size_t bytes,
                                 td_error *error) {
    void *room;
    reader->filled += bytes;
    if (reader->next == DATA_PIECE || td_safetensors_room(reader, &room) > 0)
        return TD_OK;
    TD_TRY(reader->next == LENGTH_PIECE ? read_length(reader, error) : read_header(reader, error));
    reader->next++;
    reader->filled = 0;
    return TD_OK;
}

td_status td_safetensors_feed(struct td_safetensors_reader *reader, const char *data, size_t length,
                              td_error *error) {
    for (const char *end = data + length; data < end;) {
        void *room;
        const size_t fits = td_safetensors_room(reader, &room);
        if (fits == 0)
            return td_invalid(error, "safetensors: more bytes follow the last tensor");
        const size_t taken = MIN(fits, (size_t)(end - data));
        memcpy(room, data, taken);
        data += taken;
        TD_TRY(td_safetensors_advance(reader, taken, error));
    }
    return TD_OK;
}

bool td_safetensors_would_parse(const struct td_safetensors_reader *reader, size_t length,
                                size_t limit) {
    if (reader->next == LENGTH_PIECE)
        return reader->allocate != NULL;
    return reader->next == HEADER_PIECE && (reader->header_bytes > limit || reader->allocate) &&
           reader->filled + length >= reader->header_bytes;
}

static void normalize(const struct td_named_tensor *named) {
    if (named->tensor)
        td_tensor_normalize(named->tensor);
    for (int64_t i = 0; named->list && named->dtype == TD_BOOL && i < named->list->length; i++) {
        if (named->list->elements[i])
            td_tensor_normalize(named->list->elements[i]);
    }
}

td_status td_safetensors_finish(struct td_safetensors_reader *reader, td_error *error) {
    void *room;
    if (reader->next < DATA_PIECE)
        return td_invalid(error, "safetensors: the file ends before its header does");
    if (td_safetensors_room(reader, &room) > 0)
        return td_invalid(error, "safetensors: the file ends in the middle of \"%.255s\"",
                          reader->tensors[reader->cursor.tensor].name);
    for (size_t i = 0; i < reader->count; i++)
        normalize(&reader->tensors[i]);
    return TD_OK;
}

struct td_tensor *td_safetensors_take(struct td_safetensors_reader *reader, const char *name) {
    const json_t *place = place_of(json_object_get(reader->header, name));
    if (!place)
        return NULL;
    struct td_named_tensor *named = &reader->tensors[json_integer_value(place)];
    struct td_tensor *tensor = named->tensor;
    named->tensor = NULL;
    return tensor;
}

void td_safetensors_reader_fini(struct td_safetensors_reader *reader) {
    for (size_t i = 0; i < reader->count; i++) {
        td_tensor_unref(reader->tensors[i].tensor);
        td_list_unref(reader->tensors[i].list);
    }
    td_free(reader->header_text);
    td_arena_fini(&reader->arena);
    *reader = (struct td_safetensors_reader){0};
}

void td_safetensors_begin(struct td_buffer *header, const struct td_buffer *metadata) {
    td_buffer_add(header, &(uint64_t){0}, LENGTH_BYTES);
    td_buffer_add_text(header, "{\"__metadata__\":{");
    td_buffer_add(header, metadata->data, metadata->length);
    td_buffer_add_text(header, "}");
    header->refused = MAX(header->refused, metadata->refused);
}

void td_safetensors_add(struct td_buffer *header, const char *name, td_dtype dtype,
                        const struct td_shape *shape, size_t *offset) {
    td_buffer_add_text(header, ",");
    td_json_add_string(header, name, strlen(name));
    td_buffer_add_text(header, ":{\"dtype\":\"");
    td_buffer_add_text(header, td_dtypes[dtype].code);
    td_buffer_add_text(header, "\",\"shape\":");
    td_json_add_shape(header, shape);
    td_buffer_add_text(header, ",\"data_offsets\":[");
    td_buffer_add_integer(header, (int64_t)*offset);
    *offset += (size_t)td_shape_product(shape, 0, shape->rank) * td_dtype_size(dtype);
    td_buffer_add_text(header, ",");
    td_buffer_add_integer(header, (int64_t)*offset);
    td_buffer_add_text(header, "]}");
}

void td_safetensors_end(struct td_buffer *header) {
    td_buffer_add_text(header, "}");
    td_buffer_add(header, "       ", -header->length % 8);
    const uint64_t length = header->length - LENGTH_BYTES;
    if (!header->refused)
        memcpy(header->data, &length, sizeof length);
}
