// The text at the start of a .npy file: a Python dict of 'descr', 'fortran_order' and 'shape'.
#pragma once

#include "core/tensor.h"

struct td_npy_header {
    td_dtype dtype;
    struct td_shape shape;
    bool big_endian;
    bool fortran_order;
};

// A NUL must follow the text.
TD_MUST_CHECK td_status td_npy_header_parse(const char *text, size_t length,
                                            struct td_npy_header *header, td_error *error);

// The letter that comes before the size in 'descr', as in '<f4'; 0 for bfloat16, which has none.
char td_npy_kind(td_dtype dtype);
