// The KV caches.
//
// They are [segments][caches][heads][keys, values][SEGMENT * width], so that they take memory from
// the start as they fill. Rings lie apart from the others, in the same order. `width` is head_dim,
// rounded up to 16. Keys are [SEGMENT / 16][width][16 positions], and values
// [width / 16][SEGMENT][16 channels].
#pragma once

#include "model.h"

static inline uint32_t width_of(const struct cache *cache) {
    return (uint32_t)round_up(cache->head_dim, LANES);
}

static inline size_t element_bytes(const struct edgekit_engine *e) {
    return sizeof(float) >> e->header.cache_element;
}

static inline size_t panel_bytes(const struct edgekit_engine *e, const struct cache *cache) {
    return element_bytes(e) * SEGMENT * width_of(cache);
}

// Returns the cache of a STORE or an ATTEND.
static inline const struct cache *cache_of(const struct step *step, const struct instruction *i) {
    return step->engine->needs.caches + i->size[0];
}

static inline uint8_t *keys_at(const struct edgekit_engine *e, const struct cache *cache,
                               size_t segment, size_t head) {
    size_t place = cache->slots && !e->keeps_all ? segment % (cache->slots / SEGMENT) : segment;
    return cache->start + place * cache->segment_stride + head * 2 * panel_bytes(e, cache);
}

// One token's place in one head.
struct entry {
    const struct cache *cache;
    size_t head, slot;
};

// An int8 cache divides by the scales. For the others they may be NULL.
void store_entry(const struct edgekit_engine *e, struct entry entry, const float *key,
                 const float *value, const float *key_scales, const float *value_scales);
// Of an int8 cache, it gives the codes. `value` may be NULL.
void load_entry(const struct edgekit_engine *e, struct entry entry, float *key, float *value);
void store_entries(const struct step *step, const struct instruction *instruction, uint32_t token);
void clear_entry(const struct edgekit_engine *e, struct entry entry);
