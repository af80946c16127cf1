#include "proto/document.h"

#include <stdio.h>
#include <sys/param.h>

#include "proto/json.h"
#include "proto/request.h"

enum { QUICK_ENVELOPE_BYTES = 16 << 10 };

static bool has_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static size_t literal_count(const struct td_document *document) {
    return document->literals.length / sizeof(struct td_literal);
}

static const struct td_literal *literal_at(const struct td_document *document, size_t index) {
    return (const struct td_literal *)document->literals.data + index;
}

static const char *skip_string(const char *at, const char *end) {
    for (at++; at < end && *at != '"'; at++)
        at += *at == '\\';
    return MIN(at + 1, end);
}

static bool starts_scalar(char c) {
    return (c >= '0' && c <= '9') || c == '-' || c == 't' || c == 'f' || c == 'N' || c == 'I';
}

// Where a scan of the envelope stands.
struct nesting {
    int depth;
    const char *key; // the last string, until an array opens
    bool in_batch;
    size_t ops;
};

// Only two arrays are no literals.
static bool holds_objects(const char *key) {
    return has_prefix(key, "\"ops\"") || has_prefix(key, "\"elements\"");
}

// Limits are checked here because parsing takes ten times as long.
static td_status follow(struct nesting *nesting, char c, td_error *error) {
    enum { OP_DEPTH = 3 };
    nesting->depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    if (c == '[' && nesting->depth == OP_DEPTH - 1)
        nesting->in_batch = has_prefix(nesting->key, "\"ops\"");
    if (c == '[')
        nesting->key = "";
    if (nesting->depth > TD_MAX_ENVELOPE_DEPTH)
        return td_invalid(error, "the JSON's objects nest deeper than the limit of %d",
                          TD_MAX_ENVELOPE_DEPTH);
    if (c == '{' && nesting->in_batch && nesting->depth == OP_DEPTH &&
        ++nesting->ops > TD_MAX_BATCH_LENGTH)
        return td_fail(error, TD_TOO_LARGE, "the batch has more ops than the limit of %d",
                       TD_MAX_BATCH_LENGTH);
    return TD_OK;
}

// Copies `text` into the envelope, with its index and a space in place of each literal.
static td_status set_aside(struct td_document *document, const char *text, const char *end,
                           struct td_buffer *envelope, td_error *error) {
    struct nesting nesting = {.key = ""};
    const size_t most = document->must_be_quick ? QUICK_ENVELOPE_BYTES : TD_MAX_ENVELOPE_BYTES;
    const char *copied = text;
    for (const char *at = text; at < end;) {
        const size_t room = most - MIN(envelope->length, most);
        if ((size_t)(at - copied) >= room && document->must_be_quick)
            return TD_WOULD_BLOCK;
        if ((size_t)(at - copied) >= room)
            return td_fail(error, TD_TOO_LARGE,
                           "apart from its numbers, the JSON is longer than the limit of %d bytes",
                           TD_MAX_ENVELOPE_BYTES);
        if (*at == '"') {
            nesting.key = at;
            at = skip_string(at, at + MIN((size_t)(end - at), room + 1));
        } else if (starts_scalar(*at) || (*at == '[' && !holds_objects(nesting.key))) {
            const char *after = td_literal_skip(at, end);
            const struct td_literal literal = {at, (size_t)(after - at), text};
            td_buffer_add(envelope, copied, (size_t)(at - copied));
            td_buffer_add_integer(envelope, (int64_t)literal_count(document));
            td_buffer_add_text(envelope, " ");
            td_buffer_add(&document->literals, &literal, sizeof literal);
            copied = at = after;
        } else {
            TD_TRY(follow(&nesting, *at++, error));
        }
    }
    td_buffer_add(envelope, copied, (size_t)(end - copied));
    TD_TRY(td_buffer_check(&document->literals, error));
    return td_buffer_check(envelope, error);
}

// Where the byte at `offset` in the envelope came from. `within` is its literal, if it has one.
static const char *trace_back(const struct td_document *document, const char *text, size_t offset,
                              const struct td_literal **within) {
    for (size_t i = 0; i < literal_count(document); i++) {
        const struct td_literal *literal = literal_at(document, i);
        const size_t before = (size_t)(literal->text - text);
        const size_t stand_in = (size_t)snprintf(NULL, 0, "%zu ", i);
        if (offset < before)
            break;
        if (offset < before + stand_in) {
            *within = literal;
            return literal->text;
        }
        offset -= before + stand_in;
        text = literal->text + literal->length;
    }
    return text + offset;
}

static td_status explain(const struct td_document *document, const char *text, const char *end,
                         json_error_t *problem, td_error *error) {
    const struct td_literal *literal = NULL;
    const char *at = trace_back(document, text, (size_t)MAX(problem->position - 1, 0), &literal);
    const struct td_position where = td_literal_locate(text, at);
    char *near = strstr(problem->text, " near '");
    if (literal && near) // jansson quoted the stand-in
        *near = '\0';
    const bool unclosed = literal && *at == '[' && at + literal->length == end && end[-1] != ']';
    return td_invalid(error, "the body is not valid JSON: %s at line %zu, column %zu",
                      unclosed ? "unclosed '['" : problem->text, where.line, where.column);
}

static td_status check_encoding(const char *text, size_t length, td_error *error) {
    if (length == 0)
        return td_invalid(error, "the body is empty; expected a JSON object");
    if (has_prefix(text, "\xFF\xFE") || has_prefix(text, "\xFE\xFF"))
        return td_invalid(error, "the body is UTF-16 or UTF-32; JSON must be saved as UTF-8");
    if (has_prefix(text, "\x93NUMPY"))
        return td_invalid(error, "the body is a .npy file, which needs a PUT with "
                                 "Content-Type: application/x-npy");
    if (length > 8 && text[7] == '\0' && text[8] == '{')
        return td_invalid(error, "the body looks like safetensors, which needs "
                                 "Content-Type: application/x-safetensors");
    return TD_OK;
}

td_status td_document_parse(struct td_document *document, const char *text, size_t length,
                            td_error *error) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    const char *end = text + length;
    if (has_prefix(text, byte_order_mark))
        text += strlen(byte_order_mark);
    TD_TRY(check_encoding(text, (size_t)(end - text), error));

    struct td_buffer envelope = {0};
    td_status status = set_aside(document, text, end, &envelope, error);
    if (status == TD_OK) {
        json_error_t problem;
        status = td_json_parse(envelope.data, envelope.length, &document->arena, &document->root,
                               &problem, error);
        if (status == TD_INVALID_ARGUMENT)
            status = explain(document, text, end, &problem, error);
    }
    td_buffer_fini(&envelope);
    return status;
}

const struct td_literal *td_document_literal(const struct td_document *document,
                                             const json_t *node) {
    return json_is_integer(node) ? literal_at(document, (size_t)json_integer_value(node)) : NULL;
}

void td_document_fini(struct td_document *document) {
    td_arena_fini(&document->arena);
    td_buffer_fini(&document->literals);
    document->root = NULL;
}
