// Copying out, and back in, all that the engine holds of a sequence.
//
// The copy is a `struct summary`, the tokens' ids, the recurrent state, and then each cache's
// segments. The copy does not depend on the capacity, the kernels or the threads.
#include "cache.h"
#include "engine/step.h"

struct summary {
    uint32_t has_long_angles, furthest;
};

static uint32_t has_long_angles(const struct sequence *s) {
    uint32_t found = 0;
    for (const struct instruction *i = s->weights->instructions; i < end_of_program(s->weights);
         i++) {
        found |= i->kind == ANGLES && takes_long_angles(s, i);
    }
    return found;
}

struct copier {
    uint8_t *out;
    const uint8_t *in;
    size_t done;
};

// A copier with neither `out` nor `in` only counts.
static void copy(struct copier *c, void *own, size_t size_bytes) {
    if (c->out) {
        memcpy(c->out + c->done, own, size_bytes);
    } else if (c->in) {
        memcpy(own, c->in + c->done, size_bytes);
    }
    c->done += size_bytes;
}

static size_t copy_all(const struct sequence *s, uint32_t tokens, struct summary *summary,
                       struct copier c) {
    copy(&c, summary, sizeof *summary);
    copy(&c, ids_of(s), tokens * sizeof(int32_t));
    copy(&c, s->state.start, s->weights->header.state_floats * sizeof(float));
    for (const struct cache *cache = s->weights->needs.caches; cache < end_of_caches(s->weights);
         cache++) {
        uint32_t slots = cache->slots ? MIN(cache->slots, tokens) : tokens;
        for (size_t segment = 0; cache->heads && segment * SEGMENT < slots; segment++) {
            copy(&c, keys_at(s, cache, segment, 0), head_bytes(s->weights, cache) * cache->heads);
        }
    }
    return c.done;
}

uint64_t sequence_saved_bytes(const struct sequence *s, uint32_t tokens) {
    bool can_save = tokens <= s->capacity && !s->keeps_all;
    return can_save ? copy_all(s, tokens, NULL, (struct copier){0}) : 0;
}

// Slots past the sequence's end still hold forgotten tokens, which must not reach a file.
static void clear_after(struct sequence *s, uint32_t tokens) {
    uint32_t whole_segments = (uint32_t)round_up(tokens, SEGMENT);
    s->furthest = MAX(s->furthest, whole_segments);
    for (const struct cache *cache = s->weights->needs.caches; cache < end_of_caches(s->weights);
         cache++) {
        // In a ring, the later slots lie among the earlier ones.
        for (size_t slot = tokens; slot < (cache->slots ? s->furthest : whole_segments); slot++) {
            size_t place = cache->slots ? slot % cache->slots : slot;
            for (size_t head = 0; place < whole_segments && head < cache->heads; head++) {
                clear_entry((struct entry){s, cache, head, slot});
            }
        }
    }
}

const char *sequence_save(struct pool *pool, struct sequence *s, uint32_t tokens, void *out,
                          uint64_t size_bytes) {
    if (!size_bytes || size_bytes != sequence_saved_bytes(s, tokens)) {
        return "the copy does not have the sequence's size";
    }
    const char *fault = check_file_is_same(s->weights);
    fault = fault ? fault : rewind_rings(pool, s, tokens, NULL);
    if (fault) {
        return fault;
    }
    clear_after(s, tokens);
    uint32_t has_rings = s->weights->needs.ring_slots < NO_LIMIT;
    struct summary summary = {has_long_angles(s), has_rings ? s->furthest : 0};
    copy_all(s, tokens, &summary, (struct copier){.out = out});
    return NULL;
}

const char *sequence_restore(struct sequence *s, uint32_t tokens, const void *in,
                             uint64_t size_bytes) {
    struct summary summary;
    if (!size_bytes || size_bytes != sequence_saved_bytes(s, tokens)) {
        return "it does not have the size of its tokens";
    }
    memcpy(&summary, in, sizeof summary);
    if (summary.has_long_angles != has_long_angles(s)) {
        return "it was saved with a context in which LongRoPE has its other factors";
    }
    copy_all(s, tokens, &summary, (struct copier){.in = in});
    s->furthest = MAX(summary.furthest, tokens);
    return NULL;
}
