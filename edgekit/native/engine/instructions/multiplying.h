// Multiplying tokens by a matrix, a few tiles at a time. Products and experts share this.
#pragma once

#include "engine/step.h"

// Up to TOKENS_AT_ONCE tokens, and where each one's results go.
struct multiplication {
    struct matrix matrix;
    // A matrix of floats takes `inputs`, which lie `input_stride` apart. Any other takes `x`.
    struct rounded x;
    const float *inputs;
    size_t input_stride;
    float *outs[TOKENS_AT_ONCE];
};

// An item is one tile from each of the stretches into which the kernels' streams cut a matrix.
static inline uint32_t items_in(const struct step *step, const struct matrix *m) {
    uint32_t streams = m->bits == 32 ? 1 : step->weights->kernels->streams;
    return (tile_count(m) + streams - 1) / streams;
}

// Returns room for the rounded activations of some tokens, after `first_slot` slots of others.
static inline struct rounded rounded_at(const struct step *step, const struct matrix *m,
                                        size_t first_slot, uint32_t tokens) {
    if (m->bits == 32) {
        return (struct rounded){.tokens = tokens};
    }
    return (struct rounded){step->codes + first_slot * m->padded,
                            step->blocks + first_slot * (m->padded / m->block), tokens,
                            slots_for(step->weights->kernels, tokens)};
}

// Returns the same for the rows from `first` on, which is a multiple of TOKENS_AT_ONCE.
static inline struct rounded rounded_rows(const struct step *step, const struct matrix *m,
                                          uint32_t first) {
    return rounded_at(step, m, first, MIN(step->row_count - first, (uint32_t)TOKENS_AT_ONCE));
}

void multiply_item(const struct step *step, const struct multiplication *work, uint32_t item,
                   uint32_t thread);
