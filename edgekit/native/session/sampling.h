// From logits to the next token.
#pragma once

#include "base/scope.h"

struct bias {
    int32_t token;
    float amount;
};

// The steps apply in the order of transformers: bias, penalties, temperature, top-k, top-p, min-p.
struct sampling {
    // No token comes twice, and each is in the vocabulary.
    LIST(struct bias) biases;
    // 1 turns it off. It applies to every token of the sequence.
    double repetition_penalty;
    // As in OpenAI's API, these count only the tokens of the reply.
    double presence_penalty, frequency_penalty;
    // 0 takes the likeliest token.
    double temperature;
    // 0, 1 and 0 turn these off.
    uint32_t top_k;
    double top_p, min_p;
    uint64_t seed;
};

struct scored_token {
    int32_t token;
    double logprob;
};

// What the model itself gave at one place, before any penalty, grammar or temperature.
struct logprobs {
    struct scored_token chosen;
    // The likeliest comes first.
    LIST(struct scored_token) top;
};

// The memory in which rows of logits are worked on. Its content lasts for one token.
struct sampler;

struct sampler *new_sampler(scope *s, uint32_t vocab_size);

// Takes a row of logits, and applies the biases and the penalties. `seen` is the sequence so far,
// of which the first `prompt_length` tokens are the prompt. `mask` is NULL, or has a bit for each
// token that is allowed.
void load_logits(struct sampler *sampler, const float *logits, const struct sampling *sampling,
                 const id_list *seen, size_t prompt_length, const uint32_t *mask);
// Rules out one more token of the loaded row, and says whether any is left.
bool rule_out(struct sampler *sampler, int32_t token);
// Picks a token of the loaded row. `random` is any 64 bits.
int32_t draw_token(scope *s, struct sampler *sampler, const struct sampling *sampling,
                   uint64_t random);
// Returns the bits that belong to a place in a sequence. So no guess, batch or going back changes
// a sampled reply.
uint64_t random_at(uint64_t seed, uint64_t place);

// Returns the likeliest of the first `count` logits with its probability, or -1 if one is a NaN.
int32_t likeliest_token(struct sampler *sampler, const float *logits, uint32_t count,
                        double *probability);
struct logprobs logprobs_of(scope *s, struct sampler *sampler, const float *logits, int32_t chosen,
                            uint32_t top_count);
