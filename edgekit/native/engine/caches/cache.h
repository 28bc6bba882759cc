// The KV caches.
//
// A sequence's caches are [segments][caches][heads][keys, values][SEGMENT * width], so that they
// take memory from the start as they fill. Rings lie apart from the others, in the same order.
// `width` is head_dim, rounded up to 16. Keys are [SEGMENT / 16][width][16 positions], and values
// [width / 16][SEGMENT][16 channels].
#pragma once

#include "engine/sequence.h"

static inline uint32_t width_of(const struct cache *cache) {
    return (uint32_t)round_up(cache->head_dim, LANES);
}

static inline size_t element_bytes(enum element element) {
    return sizeof(float) >> element;
}

static inline size_t panel_bytes(const struct weights *w, const struct cache *cache) {
    return element_bytes(w->header.cache_element) * SEGMENT * width_of(cache);
}

static inline const struct cache *end_of_caches(const struct weights *w) {
    return w->needs.caches + w->header.caches;
}

static inline size_t kind_of(const struct cache *cache) {
    return cache->slots ? RINGS : WHOLE_CACHES;
}

static inline bool wraps_around(const struct sequence *s, const struct cache *cache) {
    return cache->slots && !s->keeps_all;
}

static inline uint8_t *keys_at(const struct sequence *s, const struct cache *cache, size_t segment,
                               size_t head) {
    const struct cache_memory *memory = s->caches + kind_of(cache);
    size_t place = wraps_around(s, cache) ? segment % (cache->slots / SEGMENT) : segment;
    return (uint8_t *)memory->area.start + place * memory->segment_bytes +
           s->cache_offsets[cache - s->weights->needs.caches] +
           head * 2 * panel_bytes(s->weights, cache);
}

// Returns an element of an array as a float. For int8, that is its code.
float element_at(enum element element, const void *array, size_t index);

// One token's place in one head.
struct entry {
    const struct sequence *sequence;
    const struct cache *cache;
    size_t head, slot;
};

// An int8 cache divides by the scales. For the others they may be NULL.
void store_entry(struct entry entry, const float *key, const float *value, const float *key_scales,
                 const float *value_scales);
// An int8 cache gives its codes. `value` may be NULL.
void load_entry(struct entry entry, float *key, float *value);
void clear_entry(struct entry entry);
