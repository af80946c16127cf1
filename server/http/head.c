#include "server/http/head.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "core/text.h"

const char *const td_media_types[] = {"application/json", "application/x-safetensors",
                                      "application/x-npy", "application/x-safetensors"};

#define HEADER(name)                                                                               \
    { name, sizeof(name) - 1 }
static const struct {
    const char *name;
    size_t length;
} header_names[TD_HEADER_COUNT] = {
    HEADER("Accept"),
    HEADER("Authorization"),
    HEADER("Content-Encoding"),
    HEADER("Content-Length"),
    HEADER("Content-Type"),
    HEADER("Expect"),
    HEADER("Host"),
    HEADER("Idempotency-Key"),
    HEADER("Idempotency-Sequence"),
    HEADER("If-Match"),
    HEADER("If-None-Match"),
    HEADER("Origin"),
    HEADER("Transfer-Encoding"),
};

static const char *const query_names[] = {"if_exists", "name",  "prefix", "return",
                                          "shard",     "slice", NULL};

struct reading {
    struct td_head *head;
    struct td_arena *arena;
    unsigned allowed;
    td_status status;
    td_error *error;
};

// A list may be spread over several lines with the same name.
static bool is_list(int header) {
    return header == TD_HEADER_ACCEPT || header == TD_HEADER_IF_MATCH ||
           header == TD_HEADER_IF_NONE_MATCH;
}

static const char *join(struct td_arena *arena, const char *first, const char *next,
                        size_t length) {
    char *joined = td_arena_alloc(arena, strlen(first) + sizeof ", " + length, 1);
    if (joined)
        memcpy(stpcpy(stpcpy(joined, first), ", "), next, length);
    return joined;
}

static td_status store_header(struct reading *reading, int header, const char *value,
                              size_t length) {
    const char **slot = &reading->head->headers[header];
    if (*slot && !is_list(header))
        return td_invalid(reading->error, "the header %s is repeated", header_names[header].name);
    size_t trimmed = length;
    while (trimmed > 0 && (value[trimmed - 1] == ' ' || value[trimmed - 1] == '\t'))
        trimmed--;
    if (*slot)
        *slot = join(reading->arena, *slot, value, trimmed);
    else
        *slot = trimmed == length ? value : td_arena_copy(reading->arena, value, trimmed);
    return *slot ? TD_OK : td_out_of_memory(reading->error, length);
}

static enum MHD_Result on_header(void *context, enum MHD_ValueKind kind, const char *name,
                                 size_t name_length, const char *value, size_t value_length) {
    (void)kind;
    struct reading *reading = context;
    for (int i = 0; i < TD_HEADER_COUNT; i++) {
        if (name_length == header_names[i].length && strcasecmp(name, header_names[i].name) == 0)
            reading->status = store_header(reading, i, value, value_length);
    }
    return reading->status == TD_OK ? MHD_YES : MHD_NO;
}

// Reads digits that are followed by `stop`.
static bool parse_count_until(const char *text, char stop, uint64_t *count) {
    char *end;
    errno = 0;
    *count = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && *end == stop && errno == 0;
}

static bool parse_count(const char *text, uint64_t *count) {
    return parse_count_until(text, '\0', count);
}

// The wire that an Accept or Content-Type prefers. JSON unless it names another.
static enum td_wire choose_wire(const char *types) {
    enum td_wire best = TD_WIRE_JSON;
    double best_weight = 0;
    for (const char *type = types; type && *(type += strspn(type, ", \t"));) {
        const size_t length = strcspn(type, ",; \t");
        const char *end = type + length + strcspn(type + length, ",");
        const char *weighted = memmem(type + length, (size_t)(end - type) - length, "q=", 2);
        const double weight = weighted ? strtod(weighted + 2, NULL) : 1;
        for (enum td_wire wire = TD_WIRE_JSON; wire <= TD_WIRE_NPY; wire++) {
            if (weight > best_weight && length == strlen(td_media_types[wire]) &&
                strncasecmp(type, td_media_types[wire], length) == 0) {
                best = wire;
                best_weight = weight;
            }
        }
        type = end;
    }
    return best;
}

static td_status read_framing(struct td_head *head, td_error *error) {
    const char *length = head->headers[TD_HEADER_CONTENT_LENGTH];
    const char *coding = head->headers[TD_HEADER_TRANSFER_ENCODING];
    uint64_t bytes = 0;
    if (length && coding)
        return td_invalid(error, "Content-Length and Transfer-Encoding are both given");
    if (coding && strcasecmp(coding, "chunked") != 0)
        return td_invalid(error, "Transfer-Encoding is \"%.64s\"; expected chunked", coding);
    if (length && !parse_count(length, &bytes))
        return td_invalid(error, "Content-Length is \"%.64s\"; expected a number", length);
    head->length = bytes;
    head->chunked = coding != NULL;
    return TD_OK;
}

td_status td_head_read(struct td_head *head, struct MHD_Connection *handle, struct td_arena *arena,
                       td_error *error) {
    struct reading reading = {head, arena, .error = error};
    MHD_get_connection_values_n(handle, MHD_HEADER_KIND, on_header, &reading);
    TD_TRY(reading.status);
    head->sends = choose_wire(head->headers[TD_HEADER_CONTENT_TYPE]);
    head->accepts = choose_wire(head->headers[TD_HEADER_ACCEPT]);
    if (head->accepts == TD_WIRE_SAFETENSORS &&
        strstr(head->headers[TD_HEADER_ACCEPT], "lists=packed"))
        head->accepts = TD_WIRE_PACKED_LISTS;
    return read_framing(head, error);
}

td_status td_head_read_target(struct td_head *head, const char **target, struct td_arena *arena,
                              td_error *error) {
    if (**target == '/' ||
        (strncasecmp(*target, "http://", 7) != 0 && strncasecmp(*target, "https://", 8) != 0))
        return TD_OK;
    const char *authority = strchr(*target, '/') + 2;
    const size_t length = strcspn(authority, "/");
    if (length == 0 || memchr(authority, '@', length))
        return td_invalid(error, "the request's URL must have a host, and no user name");
    *target = authority[length] ? authority + length : "/";
    head->headers[TD_HEADER_HOST] = td_arena_copy(arena, authority, length);
    return head->headers[TD_HEADER_HOST] ? TD_OK : td_out_of_memory(error, length);
}

char *td_head_unescape(struct td_arena *arena, const char *text, size_t *length) {
    char *copy = td_arena_copy(arena, text, strlen(text));
    *length = copy ? MHD_http_unescape(copy) : 0;
    return copy;
}

static td_status store_query(struct reading *reading, const char *name, const char *value) {
    const int key = td_word_find(query_names, name);
    if (key < 0 || !(reading->allowed >> key & 1)) {
        const char *allowed[TD_QUERY_KEY_COUNT + 1] = {0};
        for (int i = 0, count = 0; i < TD_QUERY_KEY_COUNT; i++) {
            if (reading->allowed >> i & 1)
                allowed[count++] = query_names[i];
        }
        return td_word_refuse(allowed, name, "query parameter", reading->error);
    }
    const char **slot = &reading->head->query[key];
    size_t length;
    if (*slot)
        return td_invalid(reading->error, "the query parameter %s is repeated", name);
    if (!(*slot = td_head_unescape(reading->arena, value, &length)))
        return td_out_of_memory(reading->error, strlen(value));
    return strlen(*slot) == length ? TD_OK : td_invalid(reading->error, "%s holds a NUL", name);
}

static enum MHD_Result on_query(void *context, enum MHD_ValueKind kind, const char *name,
                                const char *value) {
    (void)kind;
    struct reading *reading = context;
    if (*name)
        reading->status = store_query(reading, name, value ? value : "");
    return reading->status == TD_OK ? MHD_YES : MHD_NO;
}

td_status td_head_read_query(struct td_head *head, struct MHD_Connection *handle, unsigned allowed,
                             struct td_arena *arena, td_error *error) {
    struct reading reading = {head, arena, allowed, TD_OK, error};
    MHD_get_connection_values(handle, MHD_GET_ARGUMENT_KIND, on_query, &reading);
    return reading.status;
}

td_status td_head_shard(const struct td_head *head, struct td_layout *layout, td_error *error) {
    const char *text = head->query[TD_QUERY_SHARD];
    uint64_t index, count;
    if (!parse_count_until(text, '/', &index) || !parse_count(strchr(text, '/') + 1, &count) ||
        index >= count || count > INT64_MAX)
        return td_invalid(
            error, "?shard= is \"%.64s\"; expected an index and a larger count, as in 1/4", text);
    *layout = (struct td_layout){.shard_index = (int64_t)index, .shard_count = (int64_t)count};
    return TD_OK;
}

td_status td_head_idempotency(const struct td_head *head, struct td_idempotency *idempotency,
                              td_error *error) {
    const char *key = head->headers[TD_HEADER_IDEMPOTENCY_KEY];
    const char *sequence = head->headers[TD_HEADER_IDEMPOTENCY_SEQUENCE];
    if (!key)
        return sequence ? td_invalid(error, "Idempotency-Sequence needs an Idempotency-Key")
                        : TD_OK;
    if (!*key || strlen(key) > TD_MAX_KEY_BYTES)
        return td_invalid(error, "Idempotency-Key has %zu bytes; expected 1 to %d", strlen(key),
                          TD_MAX_KEY_BYTES);
    if (sequence && !parse_count(sequence, &idempotency->sequence))
        return td_invalid(error, "Idempotency-Sequence is \"%.64s\"; expected a number from 0",
                          sequence);
    idempotency->key = key;
    idempotency->has_sequence = sequence != NULL;
    idempotency->time = time(NULL);
    return TD_OK;
}
