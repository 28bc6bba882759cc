// The KV caches.
//
// A sequence's caches are [segments][caches][heads][keys, values][SEGMENT * width], so that they
// take memory from the start as they fill. Rings lie apart from the others, in the same order.
// `width` is head_dim, rounded up to 16. Keys are [SEGMENT / 16][width][16 positions], and values
// [width / 16][SEGMENT][16 channels]. kernels.h has the layout of a head in SCALED_INT8.
#pragma once

#include "engine/sequence.h"

static inline uint32_t width_of(const struct weights *w, const struct cache *cache) {
    return cache_width(w->header.cache_element, cache->head_dim);
}

static inline bool has_scaled_cache(const struct weights *w) {
    return w->header.cache_element == SCALED_INT8;
}

static inline size_t element_bytes(enum element element) {
    return element == SCALED_INT8 ? 1 : sizeof(float) >> element;
}

static inline size_t panel_bytes(const struct weights *w, const struct cache *cache) {
    return element_bytes(w->header.cache_element) * SEGMENT * width_of(w, cache);
}

// Returns the size of one head's segment.
static inline size_t head_bytes(const struct weights *w, const struct cache *cache) {
    return 2 * panel_bytes(w, cache) + (has_scaled_cache(w) ? sizeof(struct entry_scales) : 0);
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
           head * head_bytes(s->weights, cache);
}

// Returns an element of an array as a float. For int8, that is its code.
float element_at(enum element element, const void *array, size_t index);

// One token's place in one head.
struct entry {
    const struct sequence *sequence;
    const struct cache *cache;
    size_t head, slot;
};

// An INT8 cache divides by the scales. For the others they may be NULL.
void store_entry(struct entry entry, const float *key, const float *value, const float *key_scales,
                 const float *value_scales);
// An INT8 cache gives its codes. `value` may be NULL.
void load_entry(struct entry entry, float *key, float *value);
void clear_entry(struct entry entry);
