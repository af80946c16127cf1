// Element types, and the one table of what is known about each.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

// The numbers are stored on disk.
typedef enum td_dtype {
    TD_NO_DTYPE,
    TD_FLOAT16,
    TD_BFLOAT16,
    TD_FLOAT32,
    TD_FLOAT64,
    TD_INT8,
    TD_INT16,
    TD_INT32,
    TD_INT64,
    TD_UINT8,
    TD_UINT16,
    TD_UINT32,
    TD_UINT64,
    TD_BOOL, // one byte, 0 or 1
    TD_DTYPE_END
} td_dtype;

// Classes of dtypes, which combine into sets.
enum {
    TD_FLOATS = 1,
    TD_SIGNED = 2,
    TD_UNSIGNED = 4,
    TD_BOOLS = 8,
    TD_INTEGERS = TD_SIGNED | TD_UNSIGNED,
    TD_NUMBERS = TD_FLOATS | TD_INTEGERS,
    TD_ALL_DTYPES = TD_NUMBERS | TD_BOOLS,
};

struct td_dtype_traits {
    const char *name;
    const char *code; // in safetensors
    size_t size;
    unsigned kind; // its class
};

extern const struct td_dtype_traits td_dtypes[TD_DTYPE_END];

static inline const char *td_dtype_name(td_dtype dtype) {
    return td_dtypes[dtype].name;
}

static inline size_t td_dtype_size(td_dtype dtype) {
    return td_dtypes[dtype].size;
}

static inline bool td_dtype_is(td_dtype dtype, unsigned classes) {
    return td_dtypes[dtype].kind & classes;
}

TD_MUST_CHECK td_status td_dtype_parse(const char *name, td_dtype *dtype, td_error *error);
