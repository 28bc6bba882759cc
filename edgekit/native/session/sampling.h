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
