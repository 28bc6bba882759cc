// A loaded program with its memory, and one call's place in it.
#pragma once

#include "engine.h"
#include "kernels.h"
#include "pool.h"

enum { MOST_CACHES = 1 << 10 };

// One layer's KV cache. cache.h describes its memory.
struct cache {
    uint32_t heads, head_dim;
    // If it has slots, it is a ring, in which each position takes the place of an earlier one.
    uint32_t slots;
    uint8_t *start;
    size_t segment_stride;
};

// The largest of each kind of size in a program, from which its memory is planned.
struct needs {
    uint32_t columns, heads, head_dim, chosen;
    // The slots of the smallest ring, and how far a sequence can go back in every ring.
    uint32_t ring_slots, ring_slack;
    struct cache caches[MOST_CACHES];
    // The number of rows that every table of embeddings has.
    uint32_t vocabulary;
};

struct edgekit_engine {
    struct pool pool;
    const struct kernels *kernels;
    _Atomic int cancelled;
    uint32_t capacity;
    uint8_t *file;
    size_t file_bytes;
    // The mapped file stays open, so that a run can tell whether it was written over.
    intptr_t open_file;
    uint64_t file_mark;
    int has_changed;
    // These are copies, so that they stay as they were checked.
    struct header header;
    struct instruction *instructions;
    struct needs needs;
    // All of these lie in one reservation, which `memory` begins. A run allocates nothing.
    uint8_t *memory, *scratch;
    size_t memory_bytes, scratch_bytes; // The last is for each thread.
    float *rows, *state, *segment_results;
    struct rounded rounded;
    uint32_t *runs_by_expert;
    // The id in each slot, from which rings are filled again. Given embeddings have -1.
    int32_t *ids;
    // The end of the furthest call since the rings were last filled from their start.
    uint32_t furthest;
    int keeps_all;
};

struct step {
    struct edgekit_engine *engine;
    const struct edgekit_call *call;
    const struct instruction *instruction;
    // The tokens that are computed. SELECT and GATHER change them.
    uint32_t first, end;
};

static inline float *place_of(const struct step *step, struct operand operand, size_t token) {
    const struct edgekit_engine *engine = step->engine;
    switch (operand.space) {
    case IN_ROW:
        return engine->rows + token * engine->header.row_floats + operand.offset;
    case IN_FILE:
        return (float *)engine->file + operand.offset + token * operand.stride;
    case IN_OUTPUT:
        return step->call->output + (token - step->first) * engine->header.output_floats +
               operand.offset;
    case IN_STATE:
        return engine->state + operand.offset;
    default:
        return NULL;
    }
}

// Returns the floats from one token's place to the next one's.
static inline size_t stride_of(const struct step *step, struct operand operand) {
    const struct header *header = &step->engine->header;
    const size_t by_space[] = {0, header->row_floats, operand.stride, header->output_floats, 0};
    return by_space[operand.space];
}

static inline struct matrix matrix_of(const struct step *step, const struct instruction *owner) {
    return matrix_at(place_of(step, owner->b, 0), owner->size);
}

static inline void *scratch_of(const struct edgekit_engine *engine, uint32_t thread) {
    return engine->scratch + thread * engine->scratch_bytes;
}

static inline int takes_long_angles(const struct edgekit_engine *engine,
                                    const struct instruction *angles) {
    return angles->size[1] && engine->capacity > angles->size[1];
}

static inline int can_decode(const struct edgekit_engine *engine, const struct matrix *m) {
    return engine->kernels->decode && m->bits < 32 && m->block % STRIP == 0;
}

// A thread's scratch begins with a product's sums. This returns the room for a tile after them.
static inline void *after_sums(float *sums) {
    return sums + (size_t)(TOKENS_AT_ONCE + SPARE_TOKENS) * LANES;
}

// check.c. It returns the first fault, or NULL.
const char *check_header(const struct header *header, size_t file_bytes);
const char *check_instructions(const struct header *header, const struct instruction *instructions,
                               size_t file_bytes, struct needs *needs);

// loader.c. It returns FILE_CHANGED from when the file was first seen to differ, and else NULL.
const char *check_file_is_same(struct edgekit_engine *e);

// interpreter.c
const char *go_back_to(struct edgekit_engine *e, uint32_t slot);

// products.c
void multiply_all(struct step *step);

// experts.c
void consult_all(struct step *step);

// states.c
void convolve_all(struct step *step);
void recur_all(struct step *step);

// attention.c
size_t result_floats(uint32_t head_dim);
void attend_all(struct step *step);
