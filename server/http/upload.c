#include "server/http/upload.h"

#include "core/memory.h"

// Each takes about a millisecond. Of a safetensors file's data, only booleans are looked at.
enum { QUICK_BODY_BYTES = 2 << 20, QUICK_FILE_BYTES = 32 << 20, QUICK_HEADER_BYTES = 64 << 10 };

static td_status check_size(const struct td_upload *upload, size_t bytes, td_error *error) {
    if (bytes > upload->limit)
        return td_fail(error, TD_TOO_LARGE, "the body is larger than the %zu bytes of --max-body",
                       upload->limit);
    return TD_OK;
}

td_status td_upload_begin(struct td_upload *upload, enum td_wire wire, size_t length, size_t limit,
                          td_error *error) {
    upload->wire = wire;
    upload->limit = limit;
    upload->file.expected_bytes = length;
    TD_TRY(check_size(upload, length, error));
    if (length > QUICK_BODY_BYTES &&
        (length > td_memory_limit() || td_memory_used() > td_memory_limit() - length))
        return td_out_of_memory(error, length);
    if (wire == TD_WIRE_NPY && !(upload->npy = td_npy_reader_create()))
        return td_out_of_memory(error, length);
    if (wire == TD_WIRE_JSON)
        td_buffer_reserve(&upload->json, length + TD_TEXT_PADDING);
    return td_buffer_check(&upload->json, error);
}

bool td_upload_is_slow_to_feed(const struct td_upload *upload, size_t length) {
    return td_safetensors_would_parse(&upload->file, length, QUICK_HEADER_BYTES);
}

td_status td_upload_feed(struct td_upload *upload, const char *data, size_t length,
                         td_error *error) {
    upload->received += length;
    TD_TRY(check_size(upload, upload->received, error));
    if (upload->wire == TD_WIRE_SAFETENSORS)
        return td_safetensors_feed(&upload->file, data, length, error);
    if (upload->wire == TD_WIRE_NPY)
        return td_npy_reader_feed(upload->npy, data, length, error);
    td_buffer_add(&upload->json, data, length);
    return td_buffer_check(&upload->json, error);
}

bool td_upload_is_slow_to_decode(const struct td_upload *upload) {
    const size_t quick = upload->wire == TD_WIRE_SAFETENSORS ? QUICK_FILE_BYTES : QUICK_BODY_BYTES;
    return upload->received > quick || upload->file.header_bytes > QUICK_HEADER_BYTES;
}

td_status td_upload_finish(struct td_upload *upload, struct td_body *body, td_error *error) {
    if (upload->wire == TD_WIRE_SAFETENSORS) {
        *body = (struct td_body){.file = &upload->file};
        return td_safetensors_finish(&upload->file, error);
    }
    if (upload->wire == TD_WIRE_NPY)
        return td_invalid(error, "a .npy body holds one variable, so only a PUT takes it");
    char *padding = td_buffer_reserve(&upload->json, TD_TEXT_PADDING);
    if (padding)
        memset(padding, 0, TD_TEXT_PADDING);
    *body = (struct td_body){upload->json.data, upload->received};
    return td_buffer_check(&upload->json, error);
}

void td_upload_fini(struct td_upload *upload) {
    td_buffer_fini(&upload->json);
    td_safetensors_reader_fini(&upload->file);
    td_npy_reader_destroy(upload->npy);
    upload->npy = NULL;
}
