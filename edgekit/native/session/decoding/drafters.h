// Cheap guesses at the next tokens.
#pragma once

#include "session/cache/decoder.h"

enum { KINDS_OF_GUESS = 13 };

struct guess {
    // Below 0 there is no guess.
    int32_t token;
    // Guesses of one drafter and one kind are alike, and their real odds are learnt together.
    uint32_t kind;
    // The odds of such a guess before any has been checked.
    double prior;
};

// Guesses what followed the last time that the sequence ended in the same way.
struct lookup {
    size_t matched, follows;
};

struct lookup find_match(const struct tokens *tokens);
// The earlier guesses lie in `ids`, after the sequence.
struct guess look_up(struct lookup *lookup, const int32_t *ids);

// Guesses a smaller model's likeliest tokens. It starts as zeros, and serves one reply.
struct drafting {
    struct tokens tokens;
    // The highest id that the draft can read.
    int32_t last_id;
    float *logits;
    struct goal goal;
    bool is_aimed;
    // So many of the first tokens are the reply's own, and no guesses.
    size_t settled;
};

// Takes one step towards the guess after a sequence and `guessed` more of its ids, and returns true
// once it has that. `capacity` is the most tokens that the reply will ever have with its guesses.
bool draft(scope *s, job *job, struct decoder *decoder, struct drafting *drafting,
           const struct tokens *sequence, size_t guessed, size_t capacity, struct guess *guess);
