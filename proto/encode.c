#include "proto/encode.h"

#include "proto/json.h"
#include "proto/literal.h"
#include "proto/npy.h"
#include "proto/packed_list.h"
#include "proto/safetensors.h"

// A list that would take a reply past this many tensors is packed, if the client allows it.
enum { MOST_UNPACKED = 1000 };

// A tensor lifted out of the document, to follow it in the file.
struct lifted {
    size_t path; // where it starts in the encoder's `paths`
    td_dtype dtype;
    const struct td_shape *shape; // NULL for a flat tensor of `bytes`
    const struct td_output *output;
    const struct td_tensor *element; // or else an element of a list
    size_t bytes;
    bool is_runs; // or else the runs of a packed list, which are in the encoder's `runs`
};

struct encoder {
    struct td_buffer json;
    bool lifts;
    bool packs;
    struct td_buffer path; // of what is being written, with a dot after each part
    struct td_buffer paths;
    struct td_buffer lifted;
    struct td_buffer runs;
};

static struct encoder encoder_for(enum td_wire wire) {
    return (struct encoder){.lifts = wire != TD_WIRE_JSON, .packs = wire == TD_WIRE_PACKED_LISTS};
}

static void lift(struct encoder *encoder, struct lifted tensor) {
    tensor.path = encoder->paths.length;
    if (encoder->path.length > 0)
        td_buffer_add(&encoder->paths, encoder->path.data, encoder->path.length - 1);
    else
        td_buffer_add_text(&encoder->paths, "data");
    td_buffer_add(&encoder->paths, "", 1);
    td_buffer_add(&encoder->lifted, &tensor, sizeof tensor);
}

// Cuts the path back to `depth` bytes, then adds `key`, and `index` unless it is negative.
static void set_path(struct encoder *encoder, size_t depth, const char *key, int64_t index) {
    if (!encoder->lifts)
        return;
    encoder->path.length = depth;
    td_buffer_add_text(&encoder->path, key);
    td_buffer_add_text(&encoder->path, ".");
    if (index >= 0) {
        td_buffer_add_integer(&encoder->path, index);
        td_buffer_add_text(&encoder->path, ".");
    }
}

static void add_type(struct td_buffer *out, td_dtype dtype, const struct td_shape *shape,
                     bool is_list) {
    td_json_add_key(out, is_list ? "element_dtype" : "dtype");
    td_buffer_add_text(out, "\"");
    td_buffer_add_text(out, td_dtype_name(dtype));
    td_buffer_add_text(out, "\"");
    td_json_add_key(out, is_list ? "element_shape" : "shape");
    td_json_add_shape(out, shape);
}

// Every member but the data. A lifted tensor has its dtype and shape in the file's header.
static void add_description(struct td_buffer *out, const struct td_output *output, bool lifted) {
    const struct td_summary *summary = &output->summary;
    if (output->name) {
        td_json_add_key(out, "name");
        td_json_add_string(out, output->name, strlen(output->name));
        td_json_add_key(out, "version");
        td_buffer_add_integer(out, (int64_t)output->version);
    }
    if (!lifted)
        add_type(out, summary->dtype, &summary->shape, summary->is_list);
    if (output->name && summary->is_list) {
        td_json_add_key(out, "length");
        td_buffer_add_integer(out, summary->length);
    }
    if (output->name && summary->shard.count > 0) {
        td_json_add_key(out, "shard");
        td_json_add_shard(out, summary);
    }
}

static void add_elements(struct encoder *encoder, const struct td_list *list) {
    struct td_buffer *out = &encoder->json;
    const size_t depth = encoder->path.length;
    td_json_add_key(out, "elements");
    td_buffer_add_text(out, "[");
    for (int64_t i = 0; i < list->length; i++) {
        const struct td_tensor *element = list->elements[i];
        td_json_add_separator(out);
        if (element && !encoder->lifts) {
            td_buffer_add_text(out, "{");
            add_type(out, element->dtype, &element->shape, false);
            td_json_add_key(out, "data");
            td_literal_write(out, element);
            td_buffer_add_text(out, "}");
            continue;
        }
        td_buffer_add_text(out, "null");
        if (element) {
            set_path(encoder, depth, "elements", i);
            lift(encoder, (struct lifted){0, element->dtype, &element->shape, NULL, element});
        }
    }
    td_buffer_add_text(out, "]");
}

static bool should_pack(const struct encoder *encoder, const struct td_list *list) {
    const size_t count = encoder->lifted.length / sizeof(struct lifted);
    return encoder->packs && count + (size_t)list->length > MOST_UNPACKED;
}

static void add_packed_elements(struct encoder *encoder, const struct td_output *output) {
    const struct td_list *list = output->value.list;
    const size_t depth = encoder->path.length;
    const size_t earlier_runs = encoder->runs.length;
    td_json_add_key(&encoder->json, "elements");
    td_buffer_add_text(&encoder->json, "{}");
    td_packed_list_add_runs(&encoder->runs, list);
    set_path(encoder, depth, "elements.runs", -1);
    lift(encoder, (struct lifted){.dtype = TD_INT64,
                                  .bytes = encoder->runs.length - earlier_runs,
                                  .is_runs = true});
    set_path(encoder, depth, "elements.data", -1);
    lift(encoder, (struct lifted){.dtype = list->dtype, .output = output, .bytes = list->bytes});
}

static bool is_lifted(const struct encoder *encoder, const struct td_output *output) {
    return encoder->lifts && (output->value.tensor || output->source);
}

// Adds the output under `key`, or bare if that is NULL.
static void add_output(struct encoder *encoder, const char *key, const struct td_output *output) {
    struct td_buffer *out = &encoder->json;
    const bool lifted = is_lifted(encoder, output);
    if (lifted)
        lift(encoder, (struct lifted){0, output->summary.dtype, &output->summary.shape, output});
    if (lifted && !output->name)
        return;
    if (key)
        td_json_add_key(out, key);
    td_buffer_add_text(out, "{");
    add_description(out, output, lifted);
    if (output->value.list && should_pack(encoder, output->value.list)) {
        add_packed_elements(encoder, output);
    } else if (output->value.list) {
        add_elements(encoder, output->value.list);
    } else if (output->value.tensor && !lifted) {
        td_json_add_key(out, "data");
        td_literal_write(out, output->value.tensor);
    } else if (!lifted) {
        td_buffer_add_text(out, ",\"data_omitted\":true");
    }
    td_buffer_add_text(out, "}");
}

static void add_result(struct encoder *encoder, const struct td_result *result) {
    const size_t depth = encoder->path.length;
    td_buffer_add_text(&encoder->json, "{");
    for (int i = 0; result->op->outputs[i].name; i++) {
        set_path(encoder, depth, result->op->outputs[i].name, -1);
        add_output(encoder, result->op->outputs[i].name, &result->outputs[i]);
    }
    td_buffer_add_text(&encoder->json, "}");
}

static void add_to_file(const struct encoder *encoder, const struct lifted *tensor,
                        struct td_stream *stream, size_t *offset) {
    const char *name = encoder->paths.data + tensor->path;
    if (tensor->shape) {
        td_safetensors_add(&stream->head, name, tensor->dtype, tensor->shape, offset);
    } else {
        const struct td_shape flat = {1, {(int64_t)(tensor->bytes / td_dtype_size(tensor->dtype))}};
        td_safetensors_add(&stream->head, name, tensor->dtype, &flat, offset);
    }
    if (tensor->output)
        td_stream_add(stream, tensor->output);
    td_stream_add_tensor(stream, tensor->element);
}

static td_status write_file(const struct encoder *encoder, struct td_stream *stream,
                            td_error *error) {
    TD_TRY(td_buffer_check(&encoder->json, error));
    TD_TRY(td_buffer_check(&encoder->path, error));
    TD_TRY(td_buffer_check(&encoder->paths, error));
    TD_TRY(td_buffer_check(&encoder->lifted, error));
    TD_TRY(td_buffer_check(&encoder->runs, error));
    struct td_buffer metadata = {0};
    td_json_add_key(&metadata, "json");
    td_json_add_string(&metadata, encoder->json.data, encoder->json.length);
    td_safetensors_begin(&stream->head, &metadata);
    td_buffer_fini(&metadata);

    const struct lifted *tensors = (const struct lifted *)encoder->lifted.data;
    const size_t count = encoder->lifted.length / sizeof *tensors;
    size_t offset = 0;
    // The runs come first in the data, so that they can follow the header in the stream's own head.
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].is_runs)
            add_to_file(encoder, &tensors[i], stream, &offset);
    }
    for (size_t width = 8; width > 0; width /= 2) {
        for (size_t i = 0; i < count; i++) {
            if (!tensors[i].is_runs && td_dtype_size(tensors[i].dtype) == width)
                add_to_file(encoder, &tensors[i], stream, &offset);
        }
    }
    td_safetensors_end(&stream->head);
    if (encoder->runs.length > 0)
        td_buffer_add(&stream->head, encoder->runs.data, encoder->runs.length);
    return td_stream_check(stream, error);
}

static td_status finish(struct encoder *encoder, struct td_stream *stream, td_error *error) {
    if (!encoder->lifts) {
        td_buffer_add_text(&encoder->json, "\n"); // for the prompt after curl
        stream->head = encoder->json;
        return td_stream_check(stream, error);
    }
    const td_status status = write_file(encoder, stream, error);
    td_buffer_fini(&encoder->json);
    td_buffer_fini(&encoder->path);
    td_buffer_fini(&encoder->paths);
    td_buffer_fini(&encoder->lifted);
    td_buffer_fini(&encoder->runs);
    return status;
}

td_status td_encode_results(const struct td_results *results, bool is_batch, enum td_wire wire,
                            struct td_stream *stream, td_error *error) {
    struct encoder encoder = encoder_for(wire);
    if (!is_batch) {
        add_result(&encoder, results->calls);
        return finish(&encoder, stream, error);
    }
    td_buffer_add_text(&encoder.json, "{\"results\":[");
    for (size_t i = 0; i < results->count; i++) {
        td_json_add_separator(&encoder.json);
        set_path(&encoder, 0, "results", (int64_t)i);
        add_result(&encoder, &results->calls[i]);
    }
    td_buffer_add_text(&encoder.json, "]}");
    return finish(&encoder, stream, error);
}

td_status td_encode_variable(const struct td_output *variable, enum td_wire wire,
                             struct td_stream *stream, td_error *error) {
    const struct td_summary *summary = &variable->summary;
    if (wire != TD_WIRE_NPY) {
        struct encoder encoder = encoder_for(wire);
        add_output(&encoder, NULL, variable);
        return finish(&encoder, stream, error);
    }
    if (summary->is_list)
        return td_invalid(error, "\"%s\" is a list, which .npy cannot hold", variable->name);
    TD_TRY(td_npy_write_header(&stream->head, summary->dtype, &summary->shape, error));
    td_stream_add(stream, variable);
    return td_stream_check(stream, error);
}

td_status td_encode_listing(const struct td_output *variables, size_t count, size_t stride,
                            struct td_stream *stream, td_error *error) {
    struct encoder encoder = {0};
    struct td_buffer *out = &encoder.json;
    td_buffer_add_text(out, "{\"variables\":[");
    for (size_t i = 0; i < count; i++) {
        const struct td_output *variable = (const void *)((const char *)variables + i * stride);
        td_json_add_separator(out);
        td_buffer_add_text(out, "{");
        add_description(out, variable, false);
        td_json_add_key(out, "bytes");
        td_buffer_add_integer(out, (int64_t)variable->summary.bytes);
        td_buffer_add_text(out, "}");
    }
    td_buffer_add_text(out, "]}");
    return finish(&encoder, stream, error);
}

void td_encode_error(const td_error *error, struct td_buffer *out) {
    td_buffer_add_format(out,
                         "{\"error\":{\"code\":\"%s\",\"message\":", td_status_name(error->status));
    td_json_add_string(out, error->message, strlen(error->message));
    td_buffer_add_text(out, "}}\n");
}
