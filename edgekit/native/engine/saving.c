// Copying out, and back in, all that the engine holds of a sequence.
//
// The copy is a `struct summary`, the tokens' ids, the recurrent state, and then each cache's
// segments. It does not depend on the capacity, the kernels or the threads.
#include "cache.h"

struct summary {
    uint32_t has_long_angles, furthest;
};

static uint32_t has_long_angles(const struct edgekit_engine *e) {
    uint32_t found = 0;
    for (const struct instruction *i = e->instructions;
         i < e->instructions + e->header.instructions; i++) {
        found |= i->kind == ANGLES && takes_long_angles(e, i);
    }
    return found;
}

struct copier {
    uint8_t *out;
    const uint8_t *in;
    size_t done;
};

// With neither `out` nor `in`, it only counts.
static void copy(struct copier *c, void *own, size_t size_bytes) {
    if (c->out) {
        __builtin_memcpy(c->out + c->done, own, size_bytes);
    } else if (c->in) {
        __builtin_memcpy(own, c->in + c->done, size_bytes);
    }
    c->done += size_bytes;
}

static size_t copy_all(struct edgekit_engine *e, uint32_t tokens, struct summary *summary,
                       struct copier c) {
    copy(&c, summary, sizeof *summary);
    copy(&c, e->ids, tokens * sizeof *e->ids);
    copy(&c, e->state, e->header.state_floats * sizeof *e->state);
    for (const struct cache *cache = e->needs.caches; cache < e->needs.caches + e->header.caches;
         cache++) {
        uint32_t slots = cache->slots && cache->slots < tokens ? cache->slots : tokens;
        for (size_t segment = 0; cache->heads && segment * SEGMENT < slots; segment++) {
            copy(&c, keys_at(e, cache, segment, 0), panel_bytes(e, cache) * 2 * cache->heads);
        }
    }
    return c.done;
}

uint64_t edgekit_engine_saved_bytes(struct edgekit_engine *e, uint32_t tokens) {
    int can_save = tokens <= e->capacity && !e->keeps_all;
    return can_save ? copy_all(e, tokens, NULL, (struct copier){0}) : 0;
}

// Slots past the sequence's end still hold forgotten tokens, which must not reach a file.
static void clear_after(struct edgekit_engine *e, uint32_t tokens) {
    uint32_t whole_segments = (uint32_t)round_up(tokens, SEGMENT);
    e->furthest = e->furthest > whole_segments ? e->furthest : whole_segments;
    for (const struct cache *cache = e->needs.caches; cache < e->needs.caches + e->header.caches;
         cache++) {
        // In a ring, the later slots lie among the earlier ones.
        for (size_t slot = tokens; slot < (cache->slots ? e->furthest : whole_segments); slot++) {
            size_t place = cache->slots ? slot % cache->slots : slot;
            for (size_t head = 0; place < whole_segments && head < cache->heads; head++) {
                clear_entry(e, (struct entry){cache, head, slot});
            }
        }
    }
}

const char *edgekit_engine_save(struct edgekit_engine *e, uint32_t tokens, void *out,
                                uint64_t size_bytes) {
    if (!size_bytes || size_bytes != edgekit_engine_saved_bytes(e, tokens)) {
        return "the copy does not have the sequence's size";
    }
    const char *fault = go_back_to(e, tokens);
    if (fault) {
        return fault;
    }
    clear_after(e, tokens);
    uint32_t has_rings = e->needs.ring_slots < INT32_MAX;
    struct summary summary = {has_long_angles(e), has_rings ? e->furthest : 0};
    copy_all(e, tokens, &summary, (struct copier){.out = out});
    return NULL;
}

const char *edgekit_engine_restore(struct edgekit_engine *e, uint32_t tokens, const void *in,
                                   uint64_t size_bytes) {
    struct summary summary;
    if (!size_bytes || size_bytes != edgekit_engine_saved_bytes(e, tokens)) {
        return "it does not have the size of its tokens";
    }
    __builtin_memcpy(&summary, in, sizeof summary);
    if (summary.has_long_angles != has_long_angles(e)) {
        return "it was saved with a context in which LongRoPE has its other factors";
    }
    copy_all(e, tokens, &summary, (struct copier){.in = in});
    e->furthest = summary.furthest > tokens ? summary.furthest : tokens;
    return NULL;
}
