#include "caches/cache.h"

enum { MOST_CAPACITY = 1 << 24 };

static void lay_out_caches(struct sequence *s) {
    const struct weights *w = s->weights;
    for (size_t n = 0; n < w->header.caches; n++) {
        const struct cache *cache = w->needs.caches + n;
        uint64_t *segment_bytes = &s->caches[kind_of(cache)].segment_bytes;
        s->cache_offsets[n] = *segment_bytes;
        *segment_bytes += (uint64_t)cache->heads * head_bytes(w, cache);
    }
}

static bool reserve_areas(struct sequence *s) {
    bool fits =
        reserve_area(&s->state, (uint64_t)s->weights->header.state_floats * sizeof(float)) &&
        reserve_area(&s->ids, s->capacity * sizeof(int32_t));
    for (struct cache_memory *kind = s->caches; fits && kind < s->caches + CACHE_KINDS; kind++) {
        fits = reserve_area(&kind->area, segments_for(s->capacity) * kind->segment_bytes);
    }
    return fits;
}

const char *sequence_open(struct weights *weights, uint32_t capacity, struct sequence **opened) {
    *opened = NULL;
    if (!capacity || capacity > MOST_CAPACITY) {
        return "the context is out of range";
    }
    struct sequence *s = calloc(1, sizeof *s + weights->header.caches * sizeof *s->cache_offsets);
    if (!s) {
        return OUT_OF_MEMORY;
    }
    s->weights = weights;
    s->capacity = capacity;
    lay_out_caches(s);
    if (!reserve_areas(s)) {
        sequence_close(s);
        return OUT_OF_MEMORY;
    }
    *opened = s;
    return NULL;
}

void sequence_close(struct sequence *s) {
    if (s) {
        release_area(&s->state);
        release_area(&s->ids);
        release_area(&s->caches[WHOLE_CACHES].area);
        release_area(&s->caches[RINGS].area);
        free(s);
    }
}

uint32_t sequence_earliest_slot(const struct sequence *s) {
    const struct needs *needs = &s->weights->needs;
    bool is_whole = s->keeps_all || s->furthest <= needs->ring_slots;
    return is_whole ? 0 : s->furthest - needs->ring_slack;
}

void sequence_keep_all(struct sequence *s) {
    s->keeps_all = true;
}

void *sequence_state(struct sequence *s, uint64_t *size_bytes) {
    *size_bytes = (uint64_t)s->weights->header.state_floats * sizeof(float);
    return s->state.start;
}
