// GET /openapi.json: proto/openapi.json, plus all that follows from the program's tables.
#include "core/ops/table.h"
#include "proto/describe.h"
#include "proto/json.h"
#include "proto/signature.h"

static const unsigned char fixed_part[] = {
#include "openapi.json.inc"
};

// The schemas of the kinds that need nothing from their parameter.
static const char *const param_schemas[] = {
    [TD_PARAM_TENSOR] = "TensorArgument",
    [TD_PARAM_SCALAR] = "ScalarArgument",
    [TD_PARAM_VARIABLE] = "VariableArgument",
    [TD_PARAM_LIST] = "ListArgument",
    [TD_PARAM_INDICES] = "IndicesArgument",
    [TD_PARAM_INTEGER] = "IntegerArgument",
    [TD_PARAM_DTYPE] = "DType",
};

static const char *const output_schemas[] = {
    [TD_OUTPUT_TENSOR] = "TensorOutput",
    [TD_OUTPUT_LIST] = "ListOutput",
    [TD_OUTPUT_VARIABLE] = "Variable",
    [TD_OUTPUT_EDITED_LIST] = "ListOutput",
};

static json_t *reference(const char *section, const char *name) {
    return json_pack("{ss+++}", "$ref", "#/components/", section, "/", name);
}

static json_t *kind_schema(const struct td_param *param) {
    switch (param->kind) {
    case TD_PARAM_FLAG:
        return json_pack("{ss}", "type", "boolean");
    case TD_PARAM_REAL:
        return json_pack("{ss}", "type", "number");
    case TD_PARAM_CHOICE:
        return json_pack("{so}", "enum", td_signature_choices(param));
    default:
        return reference("schemas", param_schemas[param->kind]);
    }
}

// An object with the parameters from `first` on as its fields. It is left open to more of them.
static json_t *fields_schema(const struct td_param *first) {
    json_t *properties = json_object(), *required = json_array();
    for (const struct td_param *param = first; param->name; param++) {
        json_t *schema = td_signature_with_default(kind_schema(param), param);
        schema = td_json_with_field(schema, "description", json_string(param->summary));
        properties = td_json_with_field(properties, param->name, schema);
        if (!param->optional)
            required = td_json_with_item(required, json_string(param->name));
    }
    return json_pack("{ss so so}", "type", "object", "properties", properties, "required",
                     required);
}

// Adds the field that says which of several kinds of object this is, and forbids any others.
static json_t *tagged(json_t *schema, const char *field, const char *value) {
    return json_pack("{s[o] s{s{ss}} s[s] sb}", "allOf", schema, "properties", field, "const",
                     value, "required", field, "unevaluatedProperties", false);
}

static json_t *outputs_schema(const struct td_op *op) {
    json_t *properties = json_object(), *required = json_array();
    for (int i = 0; op->outputs[i].name; i++) {
        json_t *schema = reference("schemas", output_schemas[op->outputs[i].kind]);
        properties = td_json_with_field(properties, op->outputs[i].name, schema);
        required = td_json_with_item(required, json_string(op->outputs[i].name));
    }
    return json_pack("{ss so so sb}", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", false);
}

static json_t *on_both_wires(json_t *as_json) {
    return json_pack("{so s{}}", "application/json", as_json, "application/x-safetensors");
}

static json_t *request_body(const struct td_op *op) {
    json_t *schema =
        td_json_with_field(reference("schemas", op->name), "unevaluatedProperties", json_false());
    json_t *as_json = json_pack("{so so}", "schema", schema, "example",
                                td_json_load(op->example, strlen(op->example)));
    return json_pack("{sb so}", "required", true, "content", on_both_wires(as_json));
}

static json_t *responses(const struct td_op *op) {
    json_t *content = on_both_wires(json_pack("{so}", "schema", outputs_schema(op)));
    return json_pack("{s{ss so} so}", "200", "description", "The op's outputs.", "content", content,
                     "default", reference("responses", "Error"));
}

static json_t *op_path(const struct td_op *op, const char *family) {
    json_t *parameters = json_pack(
        "[ooooo]", reference("parameters", "return"), reference("parameters", "If-Match"),
        reference("parameters", "If-None-Match"), reference("parameters", "Idempotency-Key"),
        reference("parameters", "Idempotency-Sequence"));
    return json_pack("{s{ss s[s] ss so so so}}", "post", "operationId", op->name, "tags", family,
                     "summary", op->summary, "parameters", parameters, "requestBody",
                     request_body(op), "responses", responses(op));
}

static json_t *initializer_schema(void) {
    enum { FIRST_OWN_PARAM = 2 }; // after "dtype" and "shape"
    json_t *kinds = json_array();
    for (size_t i = 0; i < td_initializers.count; i++) {
        const struct td_op *op = &td_initializers.ops[i];
        json_t *fields = fields_schema(op->params + FIRST_OWN_PARAM);
        kinds = td_json_with_item(kinds, tagged(fields, "type", op->name));
    }
    return json_pack("{so}", "oneOf", kinds);
}

static json_t *error_code_schema(void) {
    json_t *codes = json_array();
    for (td_status status = TD_INVALID_ARGUMENT; status < TD_STATUS_COUNT; status++)
        codes = td_json_with_item(codes, json_string(td_status_name(status)));
    return json_pack("{so}", "enum", codes);
}

static json_t *generated_part(void) {
    json_t *paths = json_object(), *batch_ops = json_array();
    json_t *schemas =
        json_pack("{s{so} so so}", "DType", "enum", td_signature_dtypes(TD_ALL_DTYPES), "ErrorCode",
                  error_code_schema(), "Initializer", initializer_schema());
    for (const struct td_op_family *const *family = td_op_families; *family; family++) {
        for (size_t i = 0; i < (*family)->count; i++) {
            const struct td_op *op = &(*family)->ops[i];
            char path[128];
            (void)snprintf(path, sizeof path, "/v1/ops/%s", op->name);
            paths = td_json_with_field(paths, path, op_path(op, (*family)->name));
            json_t *arguments = json_pack("{s[oo]}", "allOf", fields_schema(op->params),
                                          reference("schemas", "Storing"));
            schemas = td_json_with_field(schemas, op->name, arguments);
            batch_ops = td_json_with_item(batch_ops,
                                          tagged(reference("schemas", op->name), "op", op->name));
        }
    }
    schemas = td_json_with_field(schemas, "BatchOp", json_pack("{so}", "oneOf", batch_ops));
    return json_pack("{s{ss} so s{so}}", "info", "version", TD_VERSION, "paths", paths,
                     "components", "schemas", schemas);
}

// The routes with ?name= get every field that they lack from those with the name in the path.
static bool complete_query_routes(json_t *document) {
    const json_t *paths = json_object_get(document, "paths");
    const json_t *by_path = json_object_get(paths, "/v1/variables/{name}");
    const char *key;
    json_t *field;
    json_object_foreach (json_object_get(paths, "/v1/variable"), key, field) {
        if (json_is_object(field) &&
            json_object_update_missing(field, json_object_get(by_path, key)) != 0)
            return false;
    }
    return true;
}

td_status td_describe_openapi(struct td_buffer *out, td_error *error) {
    json_t *document = td_json_load((const char *)fixed_part, sizeof fixed_part);
    json_t *generated = generated_part();
    if (json_object_update_recursive(document, generated) != 0 ||
        !complete_query_routes(document)) {
        json_decref(document);
        document = NULL;
    }
    json_decref(generated);
    return td_signature_write(document, out, error);
}
