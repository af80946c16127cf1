#include "proto/signature.h"

#include "proto/json.h"

json_t *td_signature_dtypes(unsigned classes) {
    json_t *names = json_array();
    for (td_dtype dtype = TD_NO_DTYPE + 1; dtype < TD_DTYPE_END; dtype++)
        if (td_dtype_is(dtype, classes))
            names = td_json_with_item(names, json_string(td_dtype_name(dtype)));
    return names;
}

json_t *td_signature_choices(const struct td_param *param) {
    json_t *choices = json_array();
    for (const char *const *choice = param->choices; *choice; choice++)
        choices = td_json_with_item(choices, json_string(*choice));
    return choices;
}

json_t *td_signature_with_default(json_t *object, const struct td_param *param) {
    if (!param->optional || param->fallback == TD_NO_DEFAULT)
        return object;
    switch (param->kind) {
    case TD_PARAM_INTEGER:
    case TD_PARAM_REAL:
        return td_json_with_field(object, "default", json_integer(param->fallback));
    case TD_PARAM_FLAG:
        return td_json_with_field(object, "default", json_boolean(param->fallback));
    case TD_PARAM_CHOICE:
        return td_json_with_field(object, "default", json_string(param->choices[param->fallback]));
    default:
        return object;
    }
}

td_status td_signature_write(json_t *document, struct td_buffer *out, td_error *error) {
    td_json_add(out, document);
    json_decref(document);
    return td_buffer_check(out, error);
}
