// The file that the engine runs: a header, weights, and then instructions. It is little-endian.
// docs/reference/engine.md describes it, and the converters' emitters/native write it.
#pragma once

#include <stdint.h>

// A change in the order of any rounding needs a new number, as it changes the logits' bits.
enum { ARITHMETIC = 1 };

#define MAGIC 0x0074696B65676465 // "edgekit"

enum element { FLOAT32, FLOAT16, INT8 };

struct header {
    uint64_t magic;
    uint32_t arithmetic;
    uint32_t instructions;
    uint32_t chunk;      // The most tokens in one call.
    uint32_t row_floats; // The activations of one token.
    uint32_t output_floats;
    uint32_t state_floats;
    uint32_t caches;
    uint32_t cache_element;
    uint32_t kv_heads; // These two hold for a cache whose STORE gives zeros for them.
    uint32_t head_dim;
    uint64_t instructions_at; // In bytes.
    uint64_t unused;
};

enum space { NOWHERE, IN_ROW, IN_FILE, IN_OUTPUT, IN_STATE };

// Offsets count floats. In the file, each token's values may lie `stride` floats after the last's.
struct operand {
    uint32_t space;
    uint32_t stride;
    uint64_t offset;
};

// Each comment lists the instruction's sizes, and then what it computes.
enum kind {
    // These work on each token alone, so a run of them is one pass over a token's row.
    RMS_NORM,   // width, runs: each run of a, normalised with epsilon `number`, times b
    LAYER_NORM, // width: a, centred and normalised, times b, plus c
    ADD,        // width: a + b
    MULTIPLY,   // width: a * b
    SCALE,      // width: a * number
    SILU,       // width
    GELU,       // width: the approximation by tanh
    TANH,       // width
    MIX,        // m, k, n: the matrix a [m, k] times the matrix b [k, n]
    ROTATE,     // head_dim, heads, pairs: a, turned by the cosines and sines in b
    ANGLES,     // pairs, limit: cosines and sines of the doubles a, or of b for a longer capacity
    LOOK_UP,    // columns, rows, bits, block: the row of the matrix b for the token's id
    EMBEDDINGS, // width: the call's floats, if it gave any
    // With slots, the cache is a ring of so many. An int8 cache has scales c.
    STORE, // cache, heads, head_dim, slots: the keys a and the values b go into it
    // These need all tokens.
    PRODUCT,  // columns, rows, bits, block: a times the matrix b, plus c
    ATTEND,   // cache, heads, window, causal: the queries a, with scale `number`, cap b, scales c
    CONVOLVE, // width, length: a over time, with taps b and the state c
    GATHER,   // width, tokens, a's width: float b[token] + c[column] of all a, or of the call
    SELECT,   // Only the tokens whose output was asked for go on.
    // Files hold these numbers, so a new kind goes at the end.
    GATES, // heads, delta: decays, strengths and skips from controls a, and biases, rates, skips b
    RECUR, // heads, key heads, key_dim, value_dim, delta: a over time, with gates b and the state c
    RELU2, // width: the square of a, where that is positive
    CHOOSE,  // experts, chosen, sharing: indices, then shares times `number`, by logits a, biases b
    EXPERTS, // columns, rows, bits, block, experts, chosen: each run of a times matrix c[run] of b
    GELU_ERF, // width: the exact one
};

// How the chosen experts' logits become their shares. The bias counts only for the choice.
enum sharing { SOFTMAX, SIGMOID, NORMALISED_SIGMOID };

enum { MOST_EXPERTS = 1 << 10, MOST_CHOSEN = 1 << 6 };

// Says whether the kernels' `row` computes this kind.
static inline int is_row_arithmetic(uint32_t kind) {
    return kind <= ROTATE || kind == GATES || kind == RELU2 || kind == GELU_ERF || kind == CHOOSE;
}

struct instruction {
    uint32_t kind;
    float number;
    uint32_t size[6];
    struct operand out, a, b, c;
};

_Static_assert(sizeof(struct header) == 64 && sizeof(struct instruction) == 96, "no padding");
