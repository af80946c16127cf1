#include "proto/encode.h"

#include "proto/json.h"
#include "proto/literal.h"
#include "proto/npy.h"
#include "proto/safetensors.h"

// A tensor lifted out of the document, to follow it in the file.
struct lifted {
    size_t path; // where it starts in the encoder's `paths`
    td_dtype dtype;
    const struct td_shape *shape;
    const struct td_output *output;
    const struct td_tensor *element; // or else an element of a list
};

struct encoder {
    struct td_buffer json;
    bool lifts;
    struct td_buffer path; // of what is being written, with a dot after each part
    struct td_buffer paths;
    struct td_buffer lifted;
};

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
    if (output->value.list) {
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

static td_status write_file(const struct encoder *encoder, struct td_stream *stream,
                            td_error *error) {
    TD_TRY(td_buffer_check(&encoder->json, error));
    TD_TRY(td_buffer_check(&encoder->path, error));
    TD_TRY(td_buffer_check(&encoder->paths, error));
    TD_TRY(td_buffer_check(&encoder->lifted, error));
    struct td_buffer metadata = {0};
    td_json_add_key(&metadata, "json");
    td_json_add_string(&metadata, encoder->json.data, encoder->json.length);
    td_safetensors_begin(&stream->head, &metadata);
    td_buffer_fini(&metadata);

    const struct lifted *tensors = (const struct lifted *)encoder->lifted.data;
    const size_t count = encoder->lifted.length / sizeof *tensors;
    size_t offset = 0;
    for (size_t width = 8; width > 0; width /= 2) {
        for (size_t i = 0; i < count; i++) {
            if (td_dtype_size(tensors[i].dtype) != width)
                continue;
            td_safetensors_add(&stream->head, encoder->paths.data + tensors[i].path,
                               tensors[i].dtype, tensors[i].shape, &offset);
            if (tensors[i].output)
                td_stream_add(stream, tensors[i].output);
            td_stream_add_tensor(stream, tensors[i].element);
        }
    }
    td_safetensors_end(&stream->head);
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
    return status;
}

td_status td_encode_results(const struct td_results *results, bool is_batch, enum td_wire wire,
                            struct td_stream *stream, td_error *error) {
    struct encoder encoder = {.lifts = wire == TD_WIRE_SAFETENSORS};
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
        struct encoder encoder = {.lifts = wire == TD_WIRE_SAFETENSORS};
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
