// All that the engine holds of one sequence of tokens.
#pragma once

#include "memory.h"
#include "weights.h"

// The caches of one kind, which lie together as caches/cache.h describes.
struct cache_memory {
    struct area area;
    uint64_t segment_bytes;
};

enum { WHOLE_CACHES, RINGS, CACHE_KINDS };

struct sequence {
    struct weights *weights;
    uint32_t capacity;
    // The end of the furthest call since the rings were last filled from their start.
    uint32_t furthest;
    bool keeps_all;
    struct area state;
    // The id in each slot, from which rings are filled again. Given embeddings have -1.
    struct area ids;
    struct cache_memory caches[CACHE_KINDS];
    // For each cache, the bytes that lie before it in a segment.
    uint64_t cache_offsets[];
};

static inline int32_t *ids_of(const struct sequence *sequence) {
    return sequence->ids.start;
}

static inline uint32_t segments_for(uint32_t tokens) {
    return (tokens + SEGMENT - 1) / SEGMENT;
}

static inline bool takes_long_angles(const struct sequence *sequence,
                                     const struct instruction *angles) {
    return angles->ANGLES.long_above && sequence->capacity > angles->ANGLES.long_above;
}
