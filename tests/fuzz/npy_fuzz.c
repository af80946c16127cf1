// An input is a .npy file. It must read the same whole and in pieces, and after being saved again.
#include <sys/param.h>

#include "proto/npy.h"
#include "support/fuzz.h"

static struct td_tensor *read_file(const char *data, size_t length, size_t step) {
    struct td_npy_reader *reader = td_npy_reader_create();
    struct td_tensor *tensor = NULL;
    bool sound = true;
    for (size_t at = 0; at < length && sound; at += step)
        sound = accepted(td_npy_reader_feed(reader, data + at, MIN(step, length - at), &error));
    sound = sound && accepted(td_npy_reader_finish(reader, &tensor, &error));
    td_npy_reader_destroy(reader);
    return sound ? tensor : NULL;
}

static void require_reads_as(const char *data, size_t length, const struct td_tensor *expected) {
    struct td_tensor *tensor = read_file(data, length, 3);
    require(expected ? tensor && same_tensors(tensor, expected) : !tensor);
    td_tensor_unref(tensor);
}

void fuzz_one(const char *text, size_t length) {
    struct td_tensor *tensor = read_file(text, length, length);
    require_reads_as(text, length, tensor);
    if (!tensor)
        return;
    struct td_buffer saved = {0};
    require_ok(td_npy_write_header(&saved, tensor->dtype, &tensor->shape, &error));
    td_buffer_add(&saved, tensor->data, tensor->bytes);
    require_reads_as(saved.data, saved.length, tensor);
    td_buffer_fini(&saved);
    td_tensor_unref(tensor);
}

void fuzz_seeds(fuzz_seed_taker *add) {
    ADD_SEED(add, "\x93NUMPY\1\0\x40\0"
                  "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 1, 3), }  \n"
                  "aabbccddeeff");
    ADD_SEED(add, "\x93NUMPY\2\0\x40\0\0\0"
                  "{'shape': (), 'descr': '<f8', 'fortran_order': False}          \n"
                  "12345678");
    ADD_SEED(add, "\x93NUMPY\3\0\x40\0\0\0"
                  "{'descr': '|b1', 'fortran_order': True, 'shape': (99, 0), }    \n");
}
