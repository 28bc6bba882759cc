// From a text that a grammar forces to the tokens that the model would have chosen for it.
#pragma once

#include "vocabulary.h"

// What the library's calls of `on_forced_text` work with. A model's calls take turns, so one will
// do.
struct forcing {
    // The scope is NULL outside `forced_tokens` and `forced_text`.
    scope *s;
    // If this is set, the first text is kept there, and the tokenizer is not asked.
    struct token_bytes *first_text;
};

// The library calls this, with the vocabulary as its context.
llg_tokenize on_forced_text;

// Adds the longest plain tokens that spell a text. A byte that no token has is left out.
void add_longest_tokens(scope *s, const struct vocabulary *vocabulary, struct token_bytes text,
                        id_list *tokens);
// Returns the tokenizer's own tokens if they are plain and spell exactly this text, and else the
// longest. This may wait for an answer.
id_list plain_tokens(scope *s, const struct vocabulary *vocabulary, struct token_bytes text);
// Writes at most `room` tokens that are a matcher's only way on, and returns their number, which is
// negative after an error. This may wait for an answer.
int32_t forced_tokens(scope *s, const struct vocabulary *vocabulary, llg_matcher *matcher,
                      int32_t *tokens, size_t room);
// Returns the text that a matcher forces after its last token, as far as the next special token.
struct token_bytes forced_text(scope *s, const struct vocabulary *vocabulary, llg_matcher *matcher,
                               int32_t last_token);
