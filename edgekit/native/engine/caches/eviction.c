// Making room in a full cache. The entries that stay move to its front, and their positions too.
//
// This is plain C with sums in a fixed order, so every CPU keeps the same entries, bit for bit.
#include "cache.h"
#include "engine/instructions/angles.h"
#include "engine/pool.h"

// A fact is of use only with the words around it, so a score is spread over this many on each side.
enum { NEIGHBOURS = 14 };

struct job {
    const struct eviction *asked;
    // The layer is either a sequence's cache or a plain one.
    const struct sequence *sequence;
    const struct cache *cache;
    const struct plain_cache *plain;
    size_t heads, dim, slots, floats_per_thread;
    // For each distance, the cosines and then the sines.
    float *turns;
    float *scratch;
};

// One thread's memory.
struct room {
    float *key, *value, *ones, *covariance, *keys, *distances;
    uint32_t *scores;
};

// ---- The two layouts ----

static uint8_t *plain_entry(const struct job *job, void *array, size_t head, size_t slot) {
    return (uint8_t *)array +
           (head * job->slots + slot) * job->dim * element_bytes(job->plain->element);
}

// `value` may be NULL.
static void read_entry(const struct job *job, size_t head, size_t slot, float *key, float *value) {
    const struct plain_cache *plain = job->plain;
    if (!plain) {
        load_entry((struct entry){job->sequence, job->cache, head, slot}, key, value);
        return;
    }
    for (size_t channel = 0; channel < job->dim; channel++) {
        key[channel] =
            element_at(plain->element, plain_entry(job, plain->keys, head, slot), channel);
    }
}

// Writes the room's key into the slot `to`, with the value of the slot `from` that was just read.
static void write_entry(const struct job *job, struct room room, size_t head, size_t from,
                        size_t to) {
    const struct plain_cache *plain = job->plain;
    if (!plain) {
        struct entry entry = {job->sequence, job->cache, head, to};
        store_entry(entry, room.key, room.value, room.ones, room.ones);
        return;
    }
    size_t size = element_bytes(plain->element);
    for (size_t channel = 0; channel < job->dim; channel += LANES) {
        uint32_t count = (uint32_t)MIN(job->dim - channel, LANES);
        _Alignas(float) uint8_t some[LINE];
        plain_kernels.narrow(plain->element, room.key + channel, room.ones, count, some);
        memcpy(plain_entry(job, plain->keys, head, to) + channel * size, some, count * size);
    }
    memmove(plain_entry(job, plain->values, head, to), plain_entry(job, plain->values, head, from),
            job->dim * size);
}

// ---- Choosing and moving ----

static void fill_turns(void *shared, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct job *job = shared;
    size_t pairs = job->asked->pairs;
    for (size_t distance = first; distance < end; distance++) {
        for (size_t pair = 0; pair < pairs; pair++) {
            double sine = 0;
            double cosine = 0;
            sine_and_cosine(job->asked->frequencies[pair] * (double)distance, &sine, &cosine);
            job->turns[2 * distance * pairs + pair] = (float)cosine;
            job->turns[(2 * distance + 1) * pairs + pair] = (float)sine;
        }
    }
}

// In int8, a rotary pair's channels have one scale, so their codes can be turned.
static void move_back(const struct job *job, float *key, size_t distance) {
    size_t pairs = job->asked->pairs;
    const float *cosines = job->turns + 2 * distance * pairs;
    const float *sines = cosines + pairs;
    for (size_t pair = 0; pair < pairs; pair++) {
        float first = key[pair];
        float second = key[pairs + pair];
        key[pair] = first * cosines[pair] + second * sines[pair];
        key[pairs + pair] = second * cosines[pair] - first * sines[pair];
    }
}

static void add_multiple(float *restrict to, const float *restrict from, float factor,
                         size_t count) {
    for (size_t n = 0; n < count; n++) {
        to[n] += factor * from[n];
    }
}

// Reads a head's keys without their positions and their mean, and sums their covariance.
static void gather_keys(const struct job *job, struct room room, size_t head) {
    size_t dim = job->dim;
    float share = 1.0F / (float)job->slots;
    float *mean = memset(room.key, 0, dim * sizeof(float));
    for (size_t slot = 0; slot < job->slots; slot++) {
        float *key = room.keys + slot * dim;
        read_entry(job, head, slot, key, NULL);
        move_back(job, key, slot);
        add_multiple(mean, key, share, dim);
    }
    memset(room.covariance, 0, dim * dim * sizeof(float));
    for (float *key = room.keys; key < room.keys + job->slots * dim; key += dim) {
        add_multiple(key, mean, -1, dim);
        for (size_t i = 0; i < dim; i++) {
            add_multiple(room.covariance + i * dim + i, key + i, key[i] * share, dim - i);
        }
    }
}

// Finds each key's Mahalanobis distance, by eliminating the covariance's upper triangle.
static void measure_keys(const struct job *job, struct room room) {
    size_t dim = job->dim;
    float ridge = 1e-12F;
    for (size_t i = 0; i < dim; i++) {
        ridge += 1e-3F * room.covariance[i * dim + i] / (float)dim;
    }
    for (size_t i = 0; i < dim; i++) {
        float *row = room.covariance + i * dim;
        row[i] += ridge;
        for (size_t j = i + 1; j < dim; j++) {
            add_multiple(room.covariance + j * dim + j, row + j, -row[j] / row[i], dim - j);
        }
    }
    for (size_t slot = 0; slot < job->slots; slot++) {
        float *key = room.keys + slot * dim;
        room.distances[slot] = 0;
        for (size_t i = 0; i < dim; i++) {
            const float *row = room.covariance + i * dim;
            float factor = key[i] / row[i];
            room.distances[slot] += factor * key[i];
            add_multiple(key + i + 1, row + i + 1, -factor, dim - i - 1);
        }
    }
}

// The bits of positive floats have the floats' order, and unlike those they are never unordered.
static void score_slots(const struct job *job, struct room room) {
    size_t reach = MIN(job->asked->scored / 4, NEIGHBOURS);
    for (size_t slot = 0; slot < job->slots; slot++) {
        float sum = 0;
        for (size_t shifted = slot; shifted <= slot + 2 * reach; shifted++) {
            size_t near = shifted < reach ? 0 : shifted - reach;
            sum += room.distances[near < job->slots ? near : job->slots - 1];
        }
        room.scores[slot] = sum > 0 ? __builtin_bit_cast(uint32_t, sum) : 0;
    }
}

// Counts the slots between the sinks and the recent ones that have at least this score.
static size_t count_from(const struct job *job, const uint32_t *scores, uint32_t least) {
    size_t count = 0;
    for (size_t slot = job->asked->sinks; slot < job->slots - job->asked->recent; slot++) {
        count += scores[slot] >= least;
    }
    return count;
}

static void evict_head(const struct job *job, struct room room, size_t head) {
    const struct eviction *asked = job->asked;
    // Scores above the bar stay, and so do the first few of those that equal it.
    uint32_t bar = 0;
    size_t ties = 0;
    if (asked->scored) {
        gather_keys(job, room, head);
        measure_keys(job, room);
        score_slots(job, room);
        for (uint32_t bit = 1U << 30; bit; bit >>= 1) {
            bar |= count_from(job, room.scores, bar | bit) >= asked->scored ? bit : 0;
        }
        ties = asked->scored - count_from(job, room.scores, bar + 1);
    }
    size_t to = asked->sinks;
    for (size_t from = asked->sinks; from < job->slots; from++) {
        bool stays = from >= job->slots - asked->recent || room.scores[from] > bar;
        if (!stays && ties && room.scores[from] == bar) {
            stays = true;
            ties--;
        }
        if (stays) {
            read_entry(job, head, from, room.key, room.value);
            move_back(job, room.key, from - to);
            write_entry(job, room, head, from, to);
            to++;
        }
    }
}

static void evict_heads(void *shared, uint32_t first, uint32_t end, uint32_t thread) {
    const struct job *job = shared;
    struct room room = {.key = job->scratch + thread * job->floats_per_thread};
    room.value = room.key + job->dim;
    room.ones = room.value + job->dim;
    room.covariance = room.ones + job->dim;
    room.keys = room.covariance + job->dim * job->dim;
    room.distances = room.keys + job->slots * job->dim;
    room.scores = (uint32_t *)(room.distances + job->slots);
    for (size_t channel = 0; channel < job->dim; channel++) {
        room.ones[channel] = 1;
    }
    for (size_t head = first; head < end; head++) {
        evict_head(job, room, head);
    }
}

static const char ANOTHER_CACHE[] = "it has another KV cache than the manifest declares";

static const char *evict_layer(struct pool *pool, struct job job) {
    const struct eviction *asked = job.asked;
    if (asked->pairs > job.dim / 2) {
        return ANOTHER_CACHE;
    }
    if ((uint64_t)asked->sinks + asked->scored + asked->recent > job.slots) {
        return "more entries would stay than the cache has";
    }
    uint64_t turn_floats = (uint64_t)2 * job.slots * asked->pairs;
    uint64_t floats_per_thread = ((uint64_t)3 + job.dim + job.slots) * job.dim + 2 * job.slots;
    struct area area = {0};
    job.turns =
        reserve_area(&area, (turn_floats + pool->threads * floats_per_thread) * sizeof(float));
    if (!job.turns) {
        return OUT_OF_MEMORY;
    }
    job.scratch = job.turns + turn_floats;
    job.floats_per_thread = (size_t)floats_per_thread;
    uint64_t callers_floats = use_ieee_floats();
    pool_run(pool, fill_turns, &job, (uint32_t)job.slots, 1);
    pool_run(pool, evict_heads, &job, (uint32_t)job.heads, 1);
    restore_floats(callers_floats);
    release_area(&area);
    return NULL;
}

const char *sequence_evict(struct pool *pool, struct sequence *s, const struct eviction *asked) {
    if (asked->caches != s->weights->header.caches || asked->cache >= asked->caches) {
        return ANOTHER_CACHE;
    }
    const struct cache *cache = s->weights->needs.caches + asked->cache;
    if (wraps_around(s, cache)) {
        return "its window layers were not told to keep all entries";
    }
    return evict_layer(pool, (struct job){asked, s, cache, .heads = cache->heads,
                                          .dim = cache->head_dim, .slots = s->capacity});
}

const char *evict_plain(const struct plain_cache *cache, const struct eviction *asked) {
    struct job job = {asked, .plain = cache, .heads = cache->heads, .dim = cache->head_dim,
                      .slots = cache->slots};
    struct pool *pool = NULL;
    const char *fault = pool_open(1, &pool);
    fault = fault ? fault : evict_layer(pool, job);
    pool_close(pool);
    return fault;
}
