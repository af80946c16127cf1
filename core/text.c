#include "core/text.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { LONGEST_WORD = 64 };

// The bytes in the printable character at `text`, or 0 if there is none.
static size_t printable_length(const char *text, size_t available) {
    static const uint32_t lowest[] = {[2] = 0xA0, [3] = 0x800, [4] = 0x10000};
    const unsigned char lead = (unsigned char)text[0];
    if (lead < 0xC0 || lead >= 0xF8)
        return lead >= 0x20 && lead < 0x7F;
    const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    if (length > available)
        return 0;
    uint32_t code = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= lowest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

static size_t printable_prefix(const char *text, size_t length) {
    size_t at = 0;
    for (size_t step = 1; step > 0 && at < length; at += step)
        step = printable_length(text + at, length - at);
    return at;
}

bool td_text_is_printable(const char *text, size_t length) {
    return printable_prefix(text, length) == length;
}

void td_text_mend(char *text) {
    const size_t length = strlen(text);
    for (size_t at = 0; (at += printable_prefix(text + at, length - at)) < length;)
        text[at] = '?';
}

// Levenshtein's distance, blind to case. `b` has at most LONGEST_WORD bytes.
static size_t edit_distance(const char *a, const char *b) {
    const size_t width = strlen(b);
    size_t row[LONGEST_WORD + 1];
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            const bool differ = tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]);
            const size_t best = MIN(diagonal + differ, MIN(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[width];
}

void td_suggestion_offer(struct td_suggestion *suggestion, const char *candidate) {
    const size_t length = strlen(suggestion->word);
    if (length > LONGEST_WORD)
        return;
    const size_t distance = edit_distance(candidate, suggestion->word);
    const bool close = distance <= MAX(length, strlen(candidate)) / 2;
    if (!close || (suggestion->nearest && distance >= suggestion->distance))
        return;
    suggestion->nearest = candidate;
    suggestion->distance = distance;
    snprintf(suggestion->hint, sizeof suggestion->hint, "; did you mean \"%s\"?", candidate);
}

int td_word_find(const char *const *words, const char *word) {
    for (int i = 0; words[i]; i++) {
        if (strcmp(words[i], word) == 0)
            return i;
    }
    return -1;
}

td_status td_word_refuse(const char *const *words, const char *word, const char *noun,
                         td_error *error) {
    struct td_suggestion suggestion = {.word = word};
    char listed[400] = "none";
    for (size_t i = 0, length = 0; words[i] && length < sizeof listed; i++) {
        td_suggestion_offer(&suggestion, words[i]);
        length += (size_t)snprintf(listed + length, sizeof listed - length, "%s%s", i ? ", " : "",
                                   *words[i] ? words[i] : "\"\"");
    }
    return td_invalid(error, "unknown %s \"%.64s\" (expected: %s)%s", noun, word, listed,
                      suggestion.hint);
}
