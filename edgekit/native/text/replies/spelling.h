// From tokens, one at a time, to pieces of text that never need taking back.
#pragma once

#include "text/grammars/vocabulary.h"

// Decodes each token after the ones before it, and waits for split characters to end.
struct detokenizer {
    // SentencePiece drops the space that starts a text, so some earlier text always leads.
    id_list lead;
    builder lead_text;
    id_list pending;
};

// The detokenizer goes on from the text of `lead`, and grows in the arena of `s`. This may wait.
struct detokenizer new_detokenizer(scope *s, id_list lead);
// Returns the text that a token completes. This asks one question, before it changes anything.
const char *decoded_piece(scope *s, struct detokenizer *detokenizer, int32_t token);
// Returns what is held back, without a last character that the end cut in two. This may wait.
const char *decoded_rest(scope *s, const struct detokenizer *detokenizer);

// The first bytes of a character.
struct split_character {
    uint8_t bytes[3];
    size_t count;
};

// Returns the text that some bytes complete, which is exactly what a grammar has matched. A
// tokenizer's own decoder may drop or respell some, such as the space that starts a text.
const char *exact_piece(scope *s, struct split_character *held, struct token_bytes added);
