#include "core/dtype.h"

#include <string.h>

const struct td_dtype_traits td_dtypes[TD_DTYPE_END] = {
    [TD_NO_DTYPE] = {"untyped", "", 0, 0},
    [TD_FLOAT16] = {"float16", "F16", 2, TD_FLOATS},
    [TD_BFLOAT16] = {"bfloat16", "BF16", 2, TD_FLOATS},
    [TD_FLOAT32] = {"float32", "F32", 4, TD_FLOATS},
    [TD_FLOAT64] = {"float64", "F64", 8, TD_FLOATS},
    [TD_INT8] = {"int8", "I8", 1, TD_SIGNED},
    [TD_INT16] = {"int16", "I16", 2, TD_SIGNED},
    [TD_INT32] = {"int32", "I32", 4, TD_SIGNED},
    [TD_INT64] = {"int64", "I64", 8, TD_SIGNED},
    [TD_UINT8] = {"uint8", "U8", 1, TD_UNSIGNED},
    [TD_UINT16] = {"uint16", "U16", 2, TD_UNSIGNED},
    [TD_UINT32] = {"uint32", "U32", 4, TD_UNSIGNED},
    [TD_UINT64] = {"uint64", "U64", 8, TD_UNSIGNED},
    [TD_BOOL] = {"bool", "BOOL", 1, TD_BOOLS},
};

td_status td_dtype_parse(const char *name, td_dtype *dtype, td_error *error) {
    for (td_dtype known = TD_FLOAT16; known < TD_DTYPE_END; known++) {
        if (strcmp(name, td_dtype_name(known)) == 0) {
            *dtype = known;
            return TD_OK;
        }
    }
    return td_invalid(error,
                      "\"%.64s\" is not a dtype; expected float16, bfloat16, float32, float64, "
                      "int8 to int64, uint8 to uint64, or bool",
                      name);
}
