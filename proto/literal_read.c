// The text alone sizes the tensor: it has room for one element more than there are commas. The
// opening brackets give the rank, and the first array to close on each axis gives that dimension.
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "proto/literal.h"
#include "proto/numbers/parse.h"

struct reader {
    const struct td_literal *literal;
    const char *name;
    td_error *error;
    const char *at; // never at a space
    struct td_tensor *tensor;
    size_t count;          // of elements so far
    struct td_shape shape; // TD_UNKNOWN until found
    struct td_shape index; // of what is being read; its rank is the depth
};

static const char *literal_end(const struct reader *reader) {
    return reader->literal->text + reader->literal->length;
}

// Completes a message about what is being read.
static td_status blame(const struct reader *reader) {
    td_error_prefix(reader->error, "%s%s", reader->name,
                    reader->index.rank ? TD_SHAPE_TEXT(&reader->index) : "");
    return TD_INVALID_ARGUMENT;
}

#define refuse(reader, ...)                                                                        \
    (td_error_set((reader)->error, TD_INVALID_ARGUMENT, __VA_ARGS__), blame(reader))

static td_status refuse_syntax(const struct reader *reader, const char *expected) {
    const struct td_position at =
        td_literal_locate(reader->literal->document, MIN(reader->at, literal_end(reader)));
    return refuse(reader, ": invalid JSON at line %zu, column %zu: expected %s", at.line, at.column,
                  expected);
}

static td_status refuse_value(const struct reader *reader, const char *complaint) {
    enum { MAX_QUOTED = 48 };
    const char *end = literal_end(reader);
    const ptrdiff_t length = reader->at < end ? td_literal_skip(reader->at, end) - reader->at : 0;
    if (length == 0)
        return refuse_syntax(reader, "a value");
    const struct td_position at = td_literal_locate(reader->literal->document, reader->at);
    return refuse(reader, " = %.*s%s %s (line %zu, column %zu)", (int)MIN(length, MAX_QUOTED),
                  reader->at, length > MAX_QUOTED ? "..." : "", complaint, at.line, at.column);
}

static td_status refuse_element(const struct reader *reader, enum td_parse_fault fault) {
    const td_dtype dtype = reader->tensor->dtype;
    const char *name = td_dtype_name(dtype);
    const bool is_signed = td_dtype_is(dtype, TD_SIGNED);
    const uint64_t highest = UINT64_MAX >> (64 - 8 * td_dtype_size(dtype) + is_signed);
    char complaint[128];
    if (*reader->at == '[')
        return refuse_value(reader,
                            "is an array, unlike the elements before it: the data is ragged");
    if (fault != TD_PARSE_RANGE)
        snprintf(complaint, sizeof complaint, "is not %s %s%s", is_signed ? "an" : "a", name,
                 dtype == TD_BOOL ? "; expected true or false" : "");
    else if (td_dtype_is(dtype, TD_FLOATS))
        snprintf(complaint, sizeof complaint, "is out of range for %s", name);
    else
        snprintf(complaint, sizeof complaint, "is out of range for %s, [%" PRId64 ", %" PRIu64 "]",
                 name, is_signed ? (int64_t)~highest : 0, highest);
    return refuse_value(reader, complaint);
}

static bool take(struct reader *reader, char wanted) {
    if (*reader->at != wanted)
        return false;
    reader->at = td_skip_space(reader->at + 1);
    return true;
}

// Reads a row, or the one element of a scalar, adding to `*position` for each that is sound.
static td_status read_elements(struct reader *reader, int64_t *position) {
    const struct td_tensor *tensor = reader->tensor;
    if (reader->count == (size_t)tensor->count)
        return refuse_syntax(reader, "']'");
    const struct td_parsed parsed =
        td_parse_elements(reader->at, tensor->dtype,
                          (char *)tensor->data + reader->count * td_dtype_size(tensor->dtype),
                          reader->shape.rank ? (size_t)tensor->count - reader->count : 1);
    reader->at = parsed.at;
    reader->count += parsed.count;
    *position += (int64_t)parsed.count;
    return parsed.fault ? refuse_element(reader, parsed.fault) : TD_OK;
}

static td_status read_array(struct reader *reader) {
    if (!take(reader, '['))
        return refuse_value(reader, "is not an array, unlike those before it: the data is ragged");
    const int axis = reader->index.rank++;
    int64_t *length = &reader->index.dims[axis];
    *length = 0;
    if (*reader->at != ']' && axis == reader->shape.rank - 1) {
        TD_TRY(read_elements(reader, length));
    } else if (*reader->at != ']') {
        do {
            TD_TRY(read_array(reader));
            ++*length;
        } while (take(reader, ','));
    }
    reader->index.rank--;
    if (!take(reader, ']'))
        return refuse_syntax(reader, "',' or ']'");
    int64_t *expected = &reader->shape.dims[axis];
    if (*expected != TD_UNKNOWN && *expected != *length)
        return refuse(reader,
                      " has length %" PRId64 ", but those before it have %" PRId64
                      ": the data is ragged",
                      *length, *expected);
    *expected = *length;
    return TD_OK;
}

static td_status find_rank(struct reader *reader) {
    const char *start = reader->at;
    while (take(reader, '[')) {
        if (reader->shape.rank == TD_MAX_RANK) {
            reader->index = (struct td_shape){TD_MAX_RANK};
            return refuse(reader, " is nested too deeply: the highest rank is %d", TD_MAX_RANK);
        }
        reader->shape.dims[reader->shape.rank++] = TD_UNKNOWN;
    }
    reader->at = start;
    return TD_OK;
}

// A tally of one byte lets the compiler count a whole vector at a time.
static size_t count_commas(const char *text, size_t length) {
    enum { BLOCK = 240 };
    size_t count = 0;
    for (size_t start = 0; start < length; start += BLOCK) {
        const size_t block = MIN(length - start, BLOCK);
        uint8_t tally = 0;
        for (size_t i = 0; i < block; i++)
            tally += text[start + i] == ',';
        count += tally;
    }
    return count;
}

// Nesting shows no dimension after an empty one.
static bool is_nested_as(const struct td_shape *found, const struct td_shape *shape) {
    struct td_shape shown = *shape;
    if (found->rank > 0 && found->rank < shape->rank && found->dims[found->rank - 1] == 0)
        shown.rank = found->rank;
    return td_shape_equal(found, &shown);
}

static td_status fit_shape(struct reader *reader, const struct td_shape *shape) {
    size_t bytes;
    if (td_tensor_measure(reader->tensor->dtype, shape, &bytes, reader->error) != TD_OK) {
        td_error_prefix(reader->error, ": ");
        return blame(reader);
    }
    const int64_t count = td_shape_product(shape, 0, shape->rank);
    if (reader->shape.rank == 1 && reader->shape.dims[0] != count)
        return refuse(reader, " has %" PRId64 " elements, but shape %s needs %" PRId64,
                      reader->shape.dims[0], TD_SHAPE_TEXT(shape), count);
    if (reader->shape.rank != 1 && !is_nested_as(&reader->shape, shape))
        return refuse(reader, " has shape %s, but must be a flat array or have shape %s",
                      TD_SHAPE_TEXT(&reader->shape), TD_SHAPE_TEXT(shape));
    reader->shape = *shape;
    return TD_OK;
}

static td_status read_all(struct reader *reader, const struct td_shape *shape) {
    int64_t position = 0;
    TD_TRY(reader->shape.rank ? read_array(reader) : read_elements(reader, &position));
    if (reader->at != td_skip_space(literal_end(reader)))
        return refuse_syntax(reader, "nothing more");
    return shape ? fit_shape(reader, shape) : TD_OK;
}

td_status td_literal_read(const struct td_literal *literal, const char *name, td_dtype dtype,
                          const struct td_shape *shape, struct td_tensor **tensor,
                          td_error *error) {
    struct reader reader = {literal, name, error, td_skip_space(literal->text)};
    TD_TRY(find_rank(&reader));
    const size_t room = MIN(count_commas(literal->text, literal->length), literal->length / 2) + 1;
    TD_TRY(td_tensor_create(dtype, &(struct td_shape){1, {(int64_t)room}}, &reader.tensor, error));
    td_status status = read_all(&reader, shape);
    if (status == TD_OK && reader.count == room) {
        reader.tensor->shape = reader.shape;
        *tensor = reader.tensor;
        return TD_OK;
    }
    td_tensor_unref(reader.tensor);
    // In an empty tensor, the commas were between arrays.
    return status == TD_OK ? td_tensor_create(dtype, &reader.shape, tensor, error) : status;
}
