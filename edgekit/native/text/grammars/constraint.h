// One reply's place in its grammar, which the sampler follows.
#pragma once

#include "text/language.h"

struct constraint;

struct token_bytes {
    // They may be a part of a character, and may hold zeros.
    const uint8_t *bytes;
    size_t count;
};

// Makes the model's tokens as llguidance needs them, the first time that it is called.
struct vocabulary *vocabulary_of(scope *s, struct language *language);
struct token_bytes bytes_of_token(const struct vocabulary *vocabulary, int32_t token);

// Gets ready for the next token. It may wait for an answer, and may be called again. Call it before
// the others, at first and after each `constraint_advance`. None of those waits.
void constraint_prepare(scope *s, struct constraint *constraint);
// Returns the token that is the only way on, or -1. At the grammar's end that is a stop id.
int32_t constraint_forced(const struct constraint *constraint);
// Returns a bit for each token that may come next, the lowest bit of a word first.
const uint32_t *constraint_mask(scope *s, struct constraint *constraint);
// Says whether a token that the mask allows would still spoil the reply.
bool constraint_refuses(scope *s, struct constraint *constraint, int32_t token);
// The token is not a stop id.
void constraint_advance(scope *s, struct constraint *constraint, int32_t token);
