// A model's tokens as llguidance needs them, in which text is only ever text.
#pragma once

#include "llguidance.h"
#include "spellings.h"
#include "text/language.h"

enum { BYTE_VALUES = 256 };

// Only this folder reads the members.
struct vocabulary {
    struct llguidance llg;
    // The model's tokens, and one token for each byte, with which a mask takes no time.
    llg_tokenizer *tokens, *single_bytes;
    size_t size;
    id_list stop_ids;
    // By token, its bytes, and whether text may match it.
    struct token_bytes *bytes;
    bool *is_plain;
    // The tokens that text may match, and the special ones that markup may spell.
    spelling_list plain, special;
    // What goes before a text, so that the tokenizer puts no space there.
    const char *lead;
    struct forcing *forcing;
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

static inline bool is_plain_token(const struct vocabulary *vocabulary, int32_t token) {
    return token >= 0 && (size_t)token < vocabulary->size && vocabulary->is_plain[token];
}
