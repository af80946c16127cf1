// GET /v1/ops: the op table as JSON.
#include "proto/describe.h"

#include "core/ops/table.h"
#include "proto/json.h"
#include "proto/signature.h"

static const char *const param_kinds[] = {
    [TD_PARAM_TENSOR] = "tensor", [TD_PARAM_SCALAR] = "scalar",   [TD_PARAM_VARIABLE] = "variable",
    [TD_PARAM_LIST] = "list",     [TD_PARAM_INDICES] = "indices", [TD_PARAM_INTEGER] = "integer",
    [TD_PARAM_FLAG] = "flag",     [TD_PARAM_CHOICE] = "choice",   [TD_PARAM_DTYPE] = "dtype",
    [TD_PARAM_REAL] = "real",
};

static const char *const output_kinds[] = {
    [TD_OUTPUT_TENSOR] = "tensor",
    [TD_OUTPUT_LIST] = "list",
    [TD_OUTPUT_VARIABLE] = "variable",
    [TD_OUTPUT_EDITED_LIST] = "edited_list",
};

static json_t *describe_argument(const struct td_param *param) {
    json_t *argument = json_pack("{ss ss sb}", "name", param->name, "kind",
                                 param_kinds[param->kind], "required", !param->optional);
    argument = td_signature_with_default(argument, param);
    if (param->choices)
        argument = td_json_with_field(argument, "choices", td_signature_choices(param));
    return td_json_with_field(argument, "summary", json_string(param->summary));
}

static json_t *describe_arguments(const struct td_op *op) {
    json_t *arguments = json_array();
    for (const struct td_param *param = op->params; param->name; param++)
        arguments = td_json_with_item(arguments, describe_argument(param));
    return arguments;
}

static json_t *describe_outputs(const struct td_op *op) {
    json_t *outputs = json_array();
    for (int i = 0; op->outputs[i].name; i++) {
        const char *kind = output_kinds[op->outputs[i].kind];
        json_t *output = json_pack("{ss ss}", "name", op->outputs[i].name, "kind", kind);
        outputs = td_json_with_item(outputs, output);
    }
    return outputs;
}

static const char *family_name(const struct td_op *op) {
    for (const struct td_op_family *const *family = td_op_families; *family; family++)
        for (size_t i = 0; i < (*family)->count; i++)
            if (&(*family)->ops[i] == op)
                return (*family)->name;
    return NULL;
}

static json_t *describe_op(const struct td_op *op) {
    return json_pack("{ss ss ss so so so so}", "name", op->name, "family", family_name(op),
                     "summary", op->summary, "dtypes", td_signature_dtypes(op->dtypes), "arguments",
                     describe_arguments(op), "outputs", describe_outputs(op), "example",
                     td_json_load(op->example, strlen(op->example)));
}

td_status td_describe_op(const struct td_op *op, struct td_buffer *out, td_error *error) {
    return td_signature_write(describe_op(op), out, error);
}

td_status td_describe_ops(struct td_buffer *out, td_error *error) {
    json_t *ops = json_array();
    for (const struct td_op_family *const *family = td_op_families; *family; family++)
        for (size_t i = 0; i < (*family)->count; i++)
            ops = td_json_with_item(ops, describe_op(&(*family)->ops[i]));
    json_t *variables = td_json_load(td_op_example_variables, strlen(td_op_example_variables));
    json_t *document = json_pack("{so so}", "example_variables", variables, "ops", ops);
    return td_signature_write(document, out, error);
}
