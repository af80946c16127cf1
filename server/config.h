// The program's options, from its arguments and the environment.
#pragma once

#include <stdio.h>

#include "server/storage/storage.h"

struct td_config {
    const char *listen;
    const char *data_dir;
    int durability; // an enum td_durability
    double snapshot_interval;
    size_t max_memory;
    size_t max_body;
    size_t max_result;
    size_t max_connections;
    double timeout;
    double stall_timeout;
    size_t threads;
    const char *isa;
    const char *token_file;
    bool no_auth;
    const char *tls_cert;
    const char *tls_key;
    bool access_log;
    bool check;
    bool help;
    bool version;
};

// In the order of enum td_durability. Ends with NULL.
extern const char *const td_durability_words[];

// Flags win over TENSORD_* variables, and those over the defaults. Strings are borrowed.
TD_MUST_CHECK td_status td_config_load(struct td_config *config, int argc, char **argv,
                                       td_error *error);

void td_config_print_help(FILE *out);
