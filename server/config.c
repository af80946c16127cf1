#include "server/config.h"

#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>

#include "core/text.h"
#include "server/system.h"

const char *const td_durability_words[] = {"sync", "snapshot", "none", NULL};

enum kind { TEXT, DURABILITY, BYTES, COUNT, SECONDS, SWITCH, COMMAND };

#define AT(field) offsetof(struct td_config, field)
static const struct setting {
    const char *name;
    enum kind kind;
    size_t offset;
    const char *placeholder;
    const char *fallback;
    const char *help;
    double most; // of a count
} settings[] = {
    {"listen", TEXT, AT(listen), "HOST:PORT", "127.0.0.1:8470",
     "where to serve; port 0 picks a free one"},
    {"data-dir", TEXT, AT(data_dir), "DIR", "./tensord-data", "where to keep the variables"},
    {"durability", DURABILITY, AT(durability), "MODE", "sync", "sync, snapshot or none"},
    {"snapshot-interval", SECONDS, AT(snapshot_interval), "SECONDS", "60",
     "time between snapshots"},
    {"max-memory", BYTES, AT(max_memory), "BYTES", NULL,
     "memory for everything, as in 8G (default: 80% of the cgroup or machine)"},
    {"max-body", BYTES, AT(max_body), "BYTES", "2G",
     "size of a request; binary PUTs and imports are exempt"},
    {"max-result", BYTES, AT(max_result), "BYTES", "4G",
     "size of a reply; binary GETs and exports are exempt"},
    {"max-connections", COUNT, AT(max_connections), "N", "10000", "open connections", 1e6},
    {"timeout", SECONDS, AT(timeout), "SECONDS", "60", "how long a connection may stall or idle"},
    {"stall-timeout", SECONDS, AT(stall_timeout), "SECONDS", "30",
     "how long work may wait with none finishing before /healthz fails"},
    {"threads", COUNT, AT(threads), "N", NULL, "event loops (default: one for each core)", 1024},
    {"isa", TEXT, AT(isa), "NAME", "auto", "kernels to use: auto, baseline, avx2 or avx512"},
    {"token-file", TEXT, AT(token_file), "FILE", NULL, "require one of its lines as bearer token"},
    {"no-auth", SWITCH, AT(no_auth), NULL, NULL, "allow serving beyond loopback without a token"},
    {"tls-cert", TEXT, AT(tls_cert), "FILE", NULL, "serve HTTPS with this PEM certificate chain"},
    {"tls-key", TEXT, AT(tls_key), "FILE", NULL, "the certificate's PEM private key"},
    {"access-log", SWITCH, AT(access_log), NULL, NULL, "log every request"},
    {"check", COMMAND, AT(check), NULL, NULL, "verify the data directory, then exit"},
    {"help", COMMAND, AT(help), NULL, NULL, "show this, then exit"},
    {"version", COMMAND, AT(version), NULL, NULL, "show the version, then exit"},
};
enum { SETTING_COUNT = sizeof settings / sizeof *settings };

static bool parse_bytes(const char *text, size_t *bytes) {
    static const char units[] = "KMGT";
    static const char *const suffixes[] = {"", "B", "i", "iB", NULL};
    char *end;
    double number = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit)
        number = ldexp(number, 10 * (int)(unit - units + 1));
    if (!(number >= 1 && number < 0x1p62) || td_word_find(suffixes, end + (unit != NULL)) < 0)
        return false;
    *bytes = (size_t)number;
    return true;
}

static td_status parse(const struct setting *setting, const char *text, void *field,
                       td_error *error) {
    static const char *const truths[] = {"0", "1", "false", "true", "no", "yes", NULL};
    char *end;
    const double number = strtod(text, &end);
    switch (setting->kind) {
    case TEXT:
        *(const char **)field = text;
        return *text ? TD_OK : td_invalid(error, "the value is empty");
    case DURABILITY:
        *(int *)field = td_word_find(td_durability_words, text);
        return *(int *)field >= 0 ? TD_OK
                                  : td_word_refuse(td_durability_words, text, "mode", error);
    case BYTES:
        return parse_bytes(text, field)
                   ? TD_OK
                   : td_invalid(error, "\"%s\" is not a size such as 1048576, 512M or 8G", text);
    case COUNT:
        if (*end || !(number >= 1 && number <= setting->most) || number != floor(number))
            return td_invalid(error, "\"%s\" is not a whole number from 1 to %.0f", text,
                              setting->most);
        *(size_t *)field = (size_t)number;
        return TD_OK;
    case SECONDS:
        *(double *)field = number;
        if ((*end && strcmp(end, "s") != 0) || !(number > 0 && number <= 1e6))
            return td_invalid(error, "\"%s\" is not a time from above 0 to 1000000 seconds", text);
        return TD_OK;
    default:
        *(bool *)field = td_word_find(truths, text) % 2 == 1;
        return td_word_find(truths, text) >= 0 ? TD_OK
                                               : td_word_refuse(truths, text, "value", error);
    }
}

static td_status refuse_option(const char *argument, td_error *error) {
    struct td_suggestion suggestion = {.word = argument + strspn(argument, "-")};
    for (int i = 0; i < SETTING_COUNT; i++)
        td_suggestion_offer(&suggestion, settings[i].name);
    return td_invalid(error, "unknown option %s%s", argument, suggestion.hint);
}

static td_status read_flags(int argc, char **argv, const char *flags[], td_error *error) {
    struct option options[SETTING_COUNT + 1] = {0};
    for (int i = 0; i < SETTING_COUNT; i++) {
        const int takes = settings[i].placeholder ? required_argument : no_argument;
        options[i] = (struct option){settings[i].name, takes, NULL, i + 1};
    }
    optind = 0;
    for (int found; (found = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
        if (found == ':')
            return td_invalid(error, "%s needs a value", argv[optind - 1]);
        if (found == '?')
            return refuse_option(argv[optind - 1], error);
        flags[found - 1] = optarg ? optarg : "true";
    }
    return optind < argc ? refuse_option(argv[optind], error) : TD_OK;
}

static td_status apply(struct td_config *config, const struct setting *setting, const char *flag,
                       td_error *error) {
    char variable[32] = "TENSORD_";
    for (size_t from = 0, to = strlen(variable); setting->name[from]; from++, to++)
        variable[to] = (char)(setting->name[from] == '-' ? '_' : toupper(setting->name[from]));
    const char *inherited = setting->kind == COMMAND ? NULL : getenv(variable);
    const char *text = flag ? flag : inherited && *inherited ? inherited : setting->fallback;
    if (!text || parse(setting, text, (char *)config + setting->offset, error) == TD_OK)
        return TD_OK;
    td_error_prefix(error, "%s%s: ", flag ? "--" : "", flag ? setting->name : variable);
    return TD_INVALID_ARGUMENT;
}

td_status td_config_load(struct td_config *config, int argc, char **argv, td_error *error) {
    const char *flags[SETTING_COUNT] = {0};
    // The rest is for what the count misses: socket buffers, stacks and malloc's own waste.
    *config =
        (struct td_config){.max_memory = td_system_memory() / 5 * 4, .threads = td_system_cores()};
    TD_TRY(read_flags(argc, argv, flags, error));
    for (int i = 0; i < SETTING_COUNT; i++)
        TD_TRY(apply(config, &settings[i], flags[i], error));
    if (config->max_memory < 16 << 20)
        return td_invalid(error, "--max-memory is %zu bytes; expected 16M or more",
                          config->max_memory);
    if (!config->tls_cert != !config->tls_key)
        return td_invalid(error, "--tls-cert and --tls-key go together");
    return TD_OK;
}

void td_config_print_help(FILE *out) {
    fputs("Usage: tensord [OPTION]...\n"
          "Hold named tensors, and run TensorFlow's ops on them over HTTP.\n\n",
          out);
    for (const struct setting *setting = settings; setting < settings + SETTING_COUNT; setting++) {
        const int width = fprintf(out, "  --%s %s", setting->name,
                                  setting->placeholder ? setting->placeholder : "");
        fprintf(out, "%*s%s", 32 - width, "", setting->help);
        if (setting->fallback)
            fprintf(out, " (default: %s)", setting->fallback);
        fputs("\n", out);
    }
    fputs("\nEach setting is also an environment variable, such as TENSORD_DATA_DIR. Flags win.\n",
          out);
}
