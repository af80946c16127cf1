// NumPy's .npy files.
#pragma once

#include "core/buffer.h"
#include "core/tensor.h"

// Reads a file of version 1, 2 or 3 as it arrives, in pieces of any size, straight into its tensor.
// Only one in Fortran order is copied again. After a failure, a reader can only be destroyed.
struct td_npy_reader;

struct td_npy_reader *td_npy_reader_create(void); // NULL when out of memory
void td_npy_reader_destroy(struct td_npy_reader *reader);

TD_MUST_CHECK td_status td_npy_reader_feed(struct td_npy_reader *reader, const char *data,
                                           size_t length, td_error *error);

// After the last piece: gives a new reference to the tensor, row-major and little-endian.
// Call it once.
TD_MUST_CHECK td_status td_npy_reader_finish(struct td_npy_reader *reader,
                                             struct td_tensor **tensor, td_error *error);

// Adds all that comes before the data. Fails for bfloat16, which the format lacks.
TD_MUST_CHECK td_status td_npy_write_header(struct td_buffer *out, td_dtype dtype,
                                            const struct td_shape *shape, td_error *error);
