#include "proto/checkpoint.h"

#include <sys/param.h>

#include "proto/document.h"
#include "proto/json.h"
#include "proto/packed_list.h"

// Upper bounds on the text that a variable adds, apart from its name and its arrays.
enum { ENTRY_BYTES = 96, DESCRIPTION_BYTES = 64 };

// Writes JSON inside a JSON string, a piece at a time. The runs of a long list can take as much
// memory as a full server has left, so the text is measured first and then written once.
struct quoter {
    struct td_buffer piece;
    struct td_buffer *out; // NULL while measuring
    size_t length;
    size_t envelope; // about what a reader will have to parse (document.h)
};

static void flush(struct quoter *quoter) {
    for (size_t i = 0; i < quoter->piece.length; i++) {
        const char escaped[] = {'\\', quoter->piece.data[i]};
        const size_t bytes = escaped[1] == '"' || escaped[1] == '\\' ? 2 : 1;
        quoter->length += bytes;
        if (quoter->out)
            td_buffer_add(quoter->out, escaped + sizeof escaped - bytes, bytes);
    }
    quoter->piece.length = 0;
}

static void describe_list(struct quoter *quoter, const struct td_list *list) {
    struct td_buffer *out = &quoter->piece;
    td_buffer_add_text(out, "{\"element_shape\":");
    td_json_add_shape(out, &list->element_shape);
    td_buffer_add_text(out, ",\"runs\":[");
    for (int64_t first = 0, end; first < list->length; first = end) {
        const struct td_tensor *element = list->elements[first];
        end = td_list_run_end(list, first);
        td_buffer_add_text(out, first > 0 ? ",[" : "[");
        td_buffer_add_integer(out, end - first);
        td_buffer_add_text(out, element ? "," : ",null");
        if (element)
            td_json_add_shape(out, &element->shape);
        td_buffer_add_text(out, "]");
        flush(quoter);
    }
    td_buffer_add_text(out, "]}");
}

// Adds the lists or the shards, as the members of an object.
static void describe_each(struct quoter *quoter, const struct td_output *variables, size_t count,
                          bool lists) {
    struct td_buffer *out = &quoter->piece;
    const char *separator = "";
    for (const struct td_output *variable = variables; count-- > 0; variable++) {
        if (lists ? !variable->summary.is_list : variable->summary.shard.count == 0)
            continue;
        flush(quoter);
        td_buffer_add_text(out, separator);
        separator = ",";
        td_json_add_string(out, variable->name, strlen(variable->name));
        quoter->envelope += out->length + DESCRIPTION_BYTES;
        td_buffer_add_text(out, ":");
        if (lists)
            describe_list(quoter, variable->value.list);
        else
            td_json_add_shard(out, &variable->summary);
    }
}

static td_status describe(struct quoter *quoter, const struct td_output *variables, size_t count,
                          td_error *error) {
    td_buffer_add_text(&quoter->piece, "{\"lists\":{");
    describe_each(quoter, variables, count, true);
    td_buffer_add_text(&quoter->piece, "},\"shards\":{");
    describe_each(quoter, variables, count, false);
    td_buffer_add_text(&quoter->piece, "}}");
    flush(quoter);
    const td_status status = td_buffer_check(&quoter->piece, error);
    td_buffer_fini(&quoter->piece);
    return status;
}

static td_status check_length(size_t bytes, size_t limit, const char *what, td_error *error) {
    if (bytes > limit)
        return td_fail(error, TD_TOO_LARGE,
                       "%s would take %zu bytes, above the limit of %zu; export fewer variables at "
                       "a time with ?prefix=, or GET a very long list by itself",
                       what, bytes, limit);
    return TD_OK;
}

static td_status add_metadata(struct td_buffer *metadata, const struct td_output *variables,
                              size_t count, td_error *error) {
    struct quoter measured = {0};
    td_buffer_add_text(metadata, "\"format\":\"pt\""); // Hugging Face's loaders ask for it
    TD_TRY(describe(&measured, variables, count, error));
    if (measured.envelope == 0)
        return TD_OK;
    TD_TRY(check_length(measured.envelope, TD_MAX_ENVELOPE_BYTES,
                        "the names of the file's lists and shards", error));
    td_buffer_add_text(metadata, ",\"tensord\":\"");
    td_buffer_reserve(metadata, measured.length + 1);
    TD_TRY(describe(&(struct quoter){.out = metadata}, variables, count, error));
    td_buffer_add_text(metadata, "\"");
    return TD_OK;
}

static td_status begin_header(struct td_buffer *header, const struct td_output *variables,
                              size_t count, td_error *error) {
    enum { DIMENSION_BYTES = 8 }; // enough for most, and the buffer grows for the rest
    struct td_buffer metadata = {0};
    const td_status status = add_metadata(&metadata, variables, count, error);
    size_t bytes = metadata.length;
    for (size_t i = 0; i < count; i++)
        bytes += ENTRY_BYTES + strlen(variables[i].name) +
                 (size_t)MAX(variables[i].summary.shape.rank, 1) * DIMENSION_BYTES;
    td_buffer_reserve(header, bytes);
    td_safetensors_begin(header, &metadata);
    td_buffer_fini(&metadata);
    return status;
}

td_status td_checkpoint_write(const struct td_output *variables, size_t count,
                              struct td_stream *stream, td_error *error) {
    TD_TRY(begin_header(&stream->head, variables, count, error));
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
    TD_TRY(
        check_length(stream->head.length, TD_MAX_SAFETENSORS_HEADER, "the file's header", error));
    return td_stream_check(stream, error);
}
