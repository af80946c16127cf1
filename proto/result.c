#include "proto/result.h"

#include <string.h>

// A tag cannot hold quotes, so a search for one with its quotes finds only whole tags.
bool td_etag_is_listed(const char *header, const char *etag, bool weakly) {
    for (const char *at = header; *etag && (at = strstr(at, etag)); at++) {
        if (weakly || at == header || at[-1] != '/')
            return true;
    }
    return strcmp(header, "*") == 0;
}

bool td_result_has_data(const struct td_result *result) {
    for (int i = 0; i < TD_MAX_OUTPUTS; i++) {
        if (td_value_exists(result->outputs[i].value) || result->outputs[i].source)
            return true;
    }
    return false;
}

void td_output_fini(struct td_output *output) {
    td_value_unref(output->value);
    if (output->source)
        output->source->close(output->source);
    output->value = (struct td_value){0};
    output->source = NULL;
}

void td_results_fini(struct td_results *results) {
    for (size_t i = 0; i < results->count; i++) {
        for (int j = 0; j < TD_MAX_OUTPUTS; j++)
            td_output_fini(&results->calls[i].outputs[j]);
    }
    td_arena_fini(&results->arena);
    *results = (struct td_results){0};
}
