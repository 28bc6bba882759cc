// A model's tokens as llguidance needs them, in which text is only ever text.
#pragma once

#include "text/language.h"

struct vocabulary;

struct token_bytes {
    // They may be a part of a character, and may hold zeros.
    const uint8_t *bytes;
    size_t count;
};

// Makes the vocabulary the first time that it is called, when it may wait for an answer.
struct vocabulary *vocabulary_of(scope *s, struct language *language);
struct token_bytes bytes_of_token(const struct vocabulary *vocabulary, int32_t token);

// A plain text, or a special token with its spelling.
struct markup_piece {
    const char *text;
    // -1 for a plain text.
    int32_t token;
};

typedef LIST(struct markup_piece) markup_list;

// Cuts markup into plain texts and the special tokens that it spells. No piece is empty.
markup_list pieces_of_markup(scope *s, const struct vocabulary *vocabulary, const char *markup);
// Returns the special token that a piece of markup begins with, or -1.
int32_t opening_token(const struct vocabulary *vocabulary, const char *markup);
