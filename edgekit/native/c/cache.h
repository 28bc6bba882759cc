// The KV cache.
//
// It is [segments][caches][kv_heads][keys, values][SEGMENT * width], so that it takes memory from
// its start as it fills. `width` is head_dim, rounded up to 16. Keys are
// [SEGMENT / 16][width][16 positions], and values [width / 16][SEGMENT][16 channels].
#pragma once

#include "model.h"

static inline uint32_t width_of(const struct header *h) {
    return (uint32_t)round_up(h->head_dim, LANES);
}

static inline size_t element_bytes(const struct header *h) {
    return sizeof(float) >> h->cache_element;
}

static inline size_t panel_bytes(const struct header *h) {
    return element_bytes(h) * SEGMENT * width_of(h);
}

static inline size_t cache_bytes(const struct header *h, uint32_t capacity) {
    return round_up(capacity, SEGMENT) / SEGMENT * h->caches * h->kv_heads * 2 * panel_bytes(h);
}

static inline uint8_t *keys_at(const struct edgekit_engine *e, size_t segment, size_t cache,
                               size_t head) {
    const struct header *h = &e->header;
    return e->cache + ((segment * h->caches + cache) * h->kv_heads + head) * 2 * panel_bytes(h);
}

// One token's place in one head.
struct entry {
    size_t cache, head, slot;
};

// An int8 cache divides by the scales. For the others they may be NULL.
void store_entry(const struct edgekit_engine *e, struct entry entry, const float *key,
                 const float *value, const float *key_scales, const float *value_scales);
// Of an int8 cache, it gives the codes. `value` may be NULL.
void load_entry(const struct edgekit_engine *e, struct entry entry, float *key, float *value);
void store_entries(const struct step *step, const struct instruction *instruction, uint32_t token);
