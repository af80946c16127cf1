#include "core/ops/table.h"

#include <string.h>

#include "core/ops/family.h"

extern const struct td_op_family td_assign_ops, td_gather_ops, td_scatter_ops, td_slice_ops,
    td_optimizer_ops, td_diagonal_ops, td_list_ops;

const struct td_op_family *const td_op_families[] = {
    &td_assign_ops,    &td_gather_ops,   &td_scatter_ops, &td_slice_ops,
    &td_optimizer_ops, &td_diagonal_ops, &td_list_ops,    NULL,
};

const struct td_op *td_family_find(const struct td_op_family *family, const char *name) {
    for (size_t i = 0; i < family->count; i++) {
        if (strcmp(family->ops[i].name, name) == 0)
            return &family->ops[i];
    }
    return NULL;
}

const struct td_op *td_op_find(const char *name) {
    const struct td_op *op = NULL;
    for (const struct td_op_family *const *family = td_op_families; *family && !op; family++)
        op = td_family_find(*family, name);
    return op;
}

// clang-format off
const char td_op_example_variables[] = TD_JSON({
    "w": {"dtype": "float32", "data": [[1, 2], [3, 4], [5, 6]]},
    "accum": {"dtype": "float32", "data": [[0.1, 0.1], [0.1, 0.1], [0.1, 0.1]]},
    "m": {"dtype": "float32", "data": [[0, 0], [0, 0], [0, 0]]},
    "v": {"dtype": "float32", "data": [[0, 0], [0, 0], [0, 0]]},
    "list": {"element_dtype": "float32", "element_shape": [2], "elements": [[1, 2], [3, 4], [5, 6]]}
});
// clang-format on
