// Making room in a full cache. The entries that stay move to its front, and their positions too.
//
// It is plain C with sums in a fixed order, so Python and Kotlin keep the same entries, bit for
// bit.
#include "angles.h"
#include "cache.h"

// A fact is of use only with the words around it, so a score is spread over this many on each side.
enum { NEIGHBOURS = 14 };

struct job {
    const struct edgekit_engine *engine;
    const struct edgekit_eviction *asked;
    const struct cache *cache;
    size_t dim, slots, floats_per_thread;
    // For each distance, the cosines and then the sines.
    float *turns;
    float *scratch;
};

// One thread's memory.
struct room {
    float *key, *value, *ones, *covariance, *keys, *distances;
    uint32_t *scores;
};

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
static void gather_keys(const struct job *job, struct room room, struct entry entry) {
    size_t dim = job->dim;
    float share = 1.0F / (float)job->slots;
    float *mean = __builtin_memset(room.key, 0, dim * sizeof(float));
    for (entry.slot = 0; entry.slot < job->slots; entry.slot++) {
        float *key = room.keys + entry.slot * dim;
        load_entry(job->engine, entry, key, NULL);
        move_back(job, key, entry.slot);
        add_multiple(mean, key, share, dim);
    }
    __builtin_memset(room.covariance, 0, dim * dim * sizeof(float));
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
    size_t reach = job->asked->scored / 4 < NEIGHBOURS ? job->asked->scored / 4 : NEIGHBOURS;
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

static void evict_head(const struct job *job, struct room room, struct entry from) {
    const struct edgekit_eviction *asked = job->asked;
    // Scores above the bar stay, and so do the first few of those that equal it.
    uint32_t bar = 0;
    size_t ties = 0;
    if (asked->scored) {
        gather_keys(job, room, from);
        measure_keys(job, room);
        score_slots(job, room);
        for (uint32_t bit = 1U << 30; bit; bit >>= 1) {
            bar |= count_from(job, room.scores, bar | bit) >= asked->scored ? bit : 0;
        }
        ties = asked->scored - count_from(job, room.scores, bar + 1);
    }
    struct entry to = {from.cache, from.head, asked->sinks};
    for (from.slot = asked->sinks; from.slot < job->slots; from.slot++) {
        int stays = from.slot >= job->slots - asked->recent || room.scores[from.slot] > bar;
        if (!stays && ties && room.scores[from.slot] == bar) {
            stays = 1;
            ties--;
        }
        if (stays) {
            load_entry(job->engine, from, room.key, room.value);
            move_back(job, room.key, from.slot - to.slot);
            store_entry(job->engine, to, room.key, room.value, room.ones, room.ones);
            to.slot++;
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
        evict_head(job, room, (struct entry){job->cache, head, 0});
    }
}

const char *edgekit_engine_evict(struct edgekit_engine *e, const struct edgekit_eviction *asked) {
    if (asked->caches != e->header.caches || asked->cache >= asked->caches ||
        asked->pairs > e->needs.caches[asked->cache].head_dim / 2) {
        return "it has another KV cache than the manifest declares";
    }
    const struct cache *cache = e->needs.caches + asked->cache;
    if (cache->slots && !e->keeps_all) {
        return "its window layers were not told to keep all entries";
    }
    struct job job = {e, asked, cache, .dim = cache->head_dim, .slots = e->capacity};
    if ((uint64_t)asked->sinks + asked->scored + asked->recent > job.slots) {
        return "more entries would stay than the cache has";
    }
    size_t turn_floats = 2 * job.slots * asked->pairs;
    job.floats_per_thread = (3 + job.dim + job.slots) * job.dim + 2 * job.slots;
    size_t size_bytes = (turn_floats + e->pool.threads * job.floats_per_thread) * sizeof(float);
    job.turns = reserve_memory(size_bytes);
    if (!job.turns) {
        return OUT_OF_MEMORY;
    }
    job.scratch = job.turns + turn_floats;
    uint64_t callers_floats = use_ieee_floats();
    pool_run(&e->pool, fill_turns, &job, e->capacity, 1);
    pool_run(&e->pool, evict_heads, &job, cache->heads, 1);
    restore_floats(callers_floats);
    release_memory(job.turns, size_bytes);
    return NULL;
}
