// Users' text: what is printable, and what a misspelt word was meant to be.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

// Whether `text` is UTF-8 without control characters.
bool td_text_is_printable(const char *text, size_t length);

// Makes `text` printable by putting '?' in place of each byte that is not.
void td_text_mend(char *text);

// Finds the candidate nearest to a word. Start from {.word = ...}, then offer each candidate.
struct td_suggestion {
    const char *word;
    const char *nearest;
    size_t distance;
    char hint[96]; // '; did you mean "x"?', or empty if nothing is close
};

void td_suggestion_offer(struct td_suggestion *suggestion, const char *candidate);

// The index of `word` among `words`, which ends with NULL, or -1.
int td_word_find(const char *const *words, const char *word);

// Fails with TD_INVALID_ARGUMENT, saying that `word` is no such `noun` and what would be.
td_status td_word_refuse(const char *const *words, const char *word, const char *noun,
                         td_error *error);
