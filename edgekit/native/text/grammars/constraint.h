// One reply's place in its grammar, which the sampler follows.
#pragma once

#include "vocabulary.h"

struct constraint;

// What no grammar can refuse, such as a key that its object has already. Neither function may wait.
struct token_guard {
    void *context;
    // Says whether a token would spoil the reply. It may call `forced_after`.
    bool (*refuses)(scope *s, void *context, struct constraint *constraint, int32_t token);
    void (*advance)(scope *s, void *context, int32_t token);
};

// Starts at the beginning of a grammar's definition. `guard` is copied, and may be NULL. The
// constraint lies in the arena of `s`. This never waits.
struct constraint *new_constraint(scope *s, const struct vocabulary *vocabulary,
                                  const char *definition, const struct token_guard *guard);
// Returns the text that the grammar would force after a token which it allows. This never waits.
struct token_bytes forced_after(scope *s, struct constraint *constraint, int32_t token);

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
