// The functions that each instruction set provides. All sets give the same bits.
#pragma once

#include "base/libc.h"
#include "engine/program/format.h"
#include "engine/program/matrix.h"

enum {
    // A product takes at most this many tokens, whose activations then stay in the CPU's cache.
    TOKENS_AT_ONCE = 128,
    // A product may read and write this many tokens more than it was asked for.
    SPARE_TOKENS = 12,
    // A CPU fetches each run of memory only so far ahead, so a core that reads several runs in
    // turns gets more bytes in a second. One token's product reads this many.
    STREAMS = 2,
    // Up to this many tokens go through a tile one by one, without unpacking it first.
    MOST_DECODED = 2,
    // Attention works on this many positions at a time, from multiples of it, and on this many
    // queries.
    SEGMENT = 128,
    QUERIES = 6,
};

// Activations are rounded to int8 in the same blocks as the weights that they meet.
struct rounded_block {
    float scale;
    // Adding this takes out of a block's sum what it gains where weights are read as unsigned.
    uint32_t correction;
};

struct rounded {
    int8_t *codes;
    struct rounded_block *blocks;
    size_t code_stride, block_stride; // From one token to the next.
};

static inline struct rounded from_token(struct rounded x, size_t token) {
    x.codes += token * x.code_stride;
    x.blocks += token * x.block_stride;
    return x;
}

struct row_operands {
    float *out;
    const float *a, *b, *c;
};

// Some queries, and one segment of one head's cache.
struct segment {
    const float *queries; // [count][width]
    const void *keys, *values;
    uint32_t element, head_dim, width, count;
    // Each query sees these of the segment's positions, and may see none.
    uint32_t from[QUERIES], to[QUERIES];
    float cap; // Scores approach it and never pass it. 0 is none.
};

// One token, and up to 16 columns of one head's recurrent state.
struct recurrence {
    float *state; // [key_dim][count]
    const float *query, *key, *value;
    float *out;
    size_t key_dim, count;
    uint32_t is_delta;
    float decay, strength, skip;
};

// A query's result for some segments is LANES + width floats: the highest score, the sum of the
// weights, and from index LANES the weighted sum of the values.
enum { HIGHEST, WEIGHT };

struct kernels {
    const char *name;
    // Computes one token of an instruction that the table computes `by_kernels`.
    void (*row)(const struct instruction *instruction, struct row_operands at);
    // Rounds one token's activations for a product with this matrix.
    void (*round)(const struct matrix *m, const float *x, int8_t *codes,
                  struct rounded_block *blocks);
    // Multiplies by one tile, into sums [tokens][16]. `scratch` has room for the tile in 8 bits.
    void (*product)(const struct matrix *m, const uint8_t *tile, struct rounded x, uint32_t tokens,
                    float *sums, void *scratch);
    // Multiplies one token by up to STREAMS tiles, into sums [count][16]. Blocks are whole strips.
    // Plain C has none.
    void (*decode)(const struct matrix *m, const uint8_t *const *tiles, uint32_t count,
                   struct rounded x, float *sums);
    void (*float_product)(const struct matrix *m, const uint8_t *tile, const float *x,
                          size_t stride, uint32_t tokens, float *sums);
    // Converts up to 16 floats to the cache's elements. Those of int8 are divided by `scales`.
    void (*narrow)(uint32_t element, const float *x, const float *scales, uint32_t count,
                   void *elements);
    void (*attend)(const struct segment *segment, float *results);
    // Adds a later segment's result to a query's total.
    void (*merge)(float *total, const float *result, uint32_t width);
    void (*recur)(const struct recurrence *recurrence);
};

extern const struct kernels plain_kernels, avx2_kernels, avx512_vnni_kernels;
extern const struct kernels neon_kernels, neon_dotprod_kernels, neon_i8mm_kernels;

// Returns the named set, or the best for NULL. A set counts only if this CPU has its instructions
// and it gives the bits of plain C. Returns NULL if there is none.
const struct kernels *choose_kernels(const char *name);
