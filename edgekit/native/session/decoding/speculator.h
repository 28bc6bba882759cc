// How many guesses to check in each step, from what they have gained and cost so far.
//
// Times are counted in plain steps, which give one token. So a guess pays if its probability is
// above the time that it adds.
#pragma once

#include "drafters.h"

enum { MOST_GUESSES = 15, MOST_DRAFTERS = 2, SAMPLES = 7 };

// The latest few of some figure.
struct samples {
    double values[SAMPLES];
    size_t added;
};

// What is known of one source of guesses.
struct drafter {
    // NULL for prompt lookup, whose time does not count.
    struct decoder *draft;
    // By kind: the share of guesses that were right, and how many there were.
    struct {
        double share, seen;
    } odds[KINDS_OF_GUESS];
    struct samples costs;
    // The steps saved of late, and the steps to sit out if that is below nothing.
    double gain;
    uint32_t rest, next_rest;
};

struct speculator {
    struct drafter drafters[MOST_DRAFTERS];
    size_t drafter_count;
    struct samples plain_s;
    // The costs of a step, by the number of guesses that it checked.
    struct samples costs[MOST_GUESSES + 1];
    uint32_t since_plain, since_check;
};

// One step's guesses. The first `sent` of them go to the model.
struct round {
    size_t most, next_drafter;
    // The latest that was asked, or NULL.
    struct drafter *drafter;
    bool is_guessing;
    struct guess guesses[MOST_GUESSES];
    size_t guessed, sent;
    // That all guesses so far are right, the tokens to expect, and the best gain so far.
    double probability, expected, best_gain;
    double cost, guessed_at_s;
    struct lookup lookup;
};

void start_speculator(struct speculator *speculator, bool has_prompt_lookup);
void add_draft(struct speculator *speculator, struct decoder *draft);
// Cuts the draft's cache to `length` tokens. What was learnt of odds and costs stays.
void truncate_draft(struct speculator *speculator, size_t length);

struct round new_round(const struct speculator *speculator, int64_t most);
// Takes one step towards the guesses of the first drafter whose guesses seem to pay, and returns
// true once it has them. They are written after the sequence's end, which stays where it is.
bool propose(scope *s, job *job, struct round *round, struct drafting *drafting,
             struct tokens *sequence, size_t capacity);
// Updates the odds and the costs, from the tokens that the model gave in a step of `seconds`.
void learn(struct speculator *speculator, const struct round *round, const int32_t *tokens,
           size_t count, double seconds);
