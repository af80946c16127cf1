// The op table. Each family file defines its ops; this lists the families.
#pragma once

#include "core/op.h"

struct td_op_family {
    const char *name;
    const struct td_op *ops;
    size_t count;
};

// The ops that users call by name. Ends with NULL.
extern const struct td_op_family *const td_op_families[];

// NULL if the family has no such op.
const struct td_op *td_family_find(const struct td_op_family *family, const char *name);

// NULL if users can call no such op.
const struct td_op *td_op_find(const char *name);

// What the ops' examples run on: a JSON object that gives each variable's PUT body by its name.
extern const char td_op_example_variables[];

// Ops that fill a new variable, named by their "type": zeros, constant, uniform, normal and
// truncated_normal. The first two parameters of each are "dtype" and "shape"; the rest are the
// initializer's own fields. "seed" is an integer, which whoever makes the call must supply.
extern const struct td_op_family td_initializers;
enum { TD_INITIALIZER_COUNT = 5 };
