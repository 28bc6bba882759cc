// Sharing attention among threads.
//
// Each segment of the cache gives a result of its own, and those are merged in order. So the bits
// are the same whether one thread computes a query's segments or several do.
#include "cache.h"

size_t result_floats(uint32_t head_dim) {
    return LANES + round_up(head_dim, LANES);
}

static const struct cache *attended(const struct step *step) {
    return cache_of(step, step->instruction);
}

// Up to QUERIES queries that share a head of keys. They count through its heads, token by token.
struct team {
    uint32_t kv_head, count;
    uint32_t token[QUERIES], head[QUERIES];
    uint32_t from[QUERIES], to[QUERIES]; // The slots that each sees.
};

static uint32_t group_of(const struct step *step) {
    return step->instruction->size[1] / attended(step)->heads;
}

static uint32_t teams_per_head(const struct step *step) {
    return ((step->end - step->first) * group_of(step) + QUERIES - 1) / QUERIES;
}

static struct team team_at(const struct step *step, uint32_t index) {
    uint32_t window = step->instruction->size[2];
    uint32_t is_causal = step->instruction->size[3];
    uint32_t group = group_of(step);
    struct team team = {.kv_head = index / teams_per_head(step)};
    for (uint32_t query = index % teams_per_head(step) * QUERIES;
         team.count < QUERIES && step->first + query / group < step->end; query++, team.count++) {
        uint32_t token = step->first + query / group;
        uint32_t to = step->call->first_slot + (is_causal ? token + 1 : step->end);
        team.token[team.count] = token;
        team.head[team.count] = team.kv_head * group + query % group;
        team.from[team.count] = window && to > window ? to - window : 0;
        team.to[team.count] = to;
    }
    return team;
}

// Returns the scales of a head's keys (0) or values (1), or NULL if the cache holds floats.
static const float *scales_of(const struct step *step, size_t which, size_t kv_head) {
    const struct cache *cache = attended(step);
    const float *all = place_of(step, step->instruction->c, step->first);
    return all ? all + (which * cache->heads + kv_head) * cache->head_dim : NULL;
}

static void scale_queries(const struct step *step, const struct team *team,
                          float *restrict queries) {
    const struct cache *cache = attended(step);
    const float *scales = scales_of(step, 0, team->kv_head);
    float scale = step->instruction->number;
    for (size_t q = 0; q < team->count; q++, queries += width_of(cache)) {
        const float *given = place_of(step, step->instruction->a, team->token[q]);
        given += (size_t)team->head[q] * cache->head_dim;
        for (size_t i = 0, end = cache->head_dim; i < end; i++) {
            queries[i] = scales ? given[i] * scale * scales[i] : given[i] * scale;
        }
    }
}

static uint32_t within(uint32_t slot, uint32_t segment) {
    uint32_t start = segment * SEGMENT;
    return slot < start ? 0 : slot - start < SEGMENT ? slot - start : SEGMENT;
}

static void attend_segment(const struct step *step, const struct team *team, const float *queries,
                           uint32_t segment, float *results) {
    const struct edgekit_engine *e = step->engine;
    const struct cache *cache = attended(step);
    const uint8_t *keys = keys_at(e, cache, segment, team->kv_head);
    const float *cap = place_of(step, step->instruction->b, step->first);
    struct segment s = {queries,
                        keys,
                        keys + panel_bytes(e, cache),
                        e->header.cache_element,
                        cache->head_dim,
                        width_of(cache),
                        team->count,
                        {0},
                        {0},
                        cap ? *cap : 0.0F};
    for (size_t q = 0; q < team->count; q++) {
        s.from[q] = within(team->from[q], segment);
        s.to[q] = within(team->to[q], segment);
    }
    e->kernels->attend(&s, results);
}

// Adds a segment's results to the totals of the queries that see any of it.
static void add_results(const struct step *step, const struct team *team, uint32_t segment,
                        const float *results, float *totals) {
    const struct cache *cache = attended(step);
    size_t stride = result_floats(cache->head_dim);
    for (size_t q = 0; q < team->count; q++) {
        if (segment == team->from[q] / SEGMENT) {
            __builtin_memcpy(totals + q * stride, results + q * stride, stride * sizeof(float));
        } else if (segment > team->from[q] / SEGMENT && segment * SEGMENT < team->to[q]) {
            step->engine->kernels->merge(totals + q * stride, results + q * stride,
                                         width_of(cache));
        }
    }
}

static void write_totals(const struct step *step, const struct team *team, const float *total) {
    const struct cache *cache = attended(step);
    const float *scales = scales_of(step, 1, team->kv_head);
    for (size_t q = 0; q < team->count; q++, total += result_floats(cache->head_dim)) {
        float *out = place_of(step, step->instruction->out, team->token[q]);
        out += (size_t)team->head[q] * cache->head_dim;
        float share = 1.0F / total[WEIGHT];
        for (size_t i = 0, end = cache->head_dim; i < end; i++) {
            out[i] = scales ? total[LANES + i] * share * scales[i] : total[LANES + i] * share;
        }
    }
}

static uint32_t first_segment(const struct team *team) {
    return team->from[0] / SEGMENT;
}

static uint32_t end_segment(const struct team *team) {
    return (team->to[team->count - 1] + SEGMENT - 1) / SEGMENT;
}

// One token has few teams, so its segments are shared out too. Their results wait here.
static float *kept_results(const struct step *step, const struct team *team, size_t segment) {
    const struct edgekit_engine *e = step->engine;
    return e->segment_results +
           (segment * e->needs.heads + team->head[0]) * result_floats(attended(step)->head_dim);
}

static void attend_segments(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct step *step = job;
    uint32_t teams = teams_per_head(step) * attended(step)->heads;
    float *queries = scratch_of(step->engine, thread);
    for (uint32_t item = first; item < end; item++) {
        struct team team = team_at(step, item % teams);
        uint32_t segment = first_segment(&team) + item / teams;
        scale_queries(step, &team, queries);
        attend_segment(step, &team, queries, segment, kept_results(step, &team, segment));
    }
}

static void merge_kept_results(const struct step *step, uint32_t teams) {
    float *totals = scratch_of(step->engine, 0);
    for (uint32_t item = 0; item < teams; item++) {
        struct team team = team_at(step, item);
        for (uint32_t segment = first_segment(&team); segment < end_segment(&team); segment++) {
            add_results(step, &team, segment, kept_results(step, &team, segment), totals);
        }
        write_totals(step, &team, totals);
    }
}

static void attend_teams(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct step *step = job;
    float *queries = scratch_of(step->engine, thread);
    float *results = queries + QUERIES * result_floats(attended(step)->head_dim);
    float *totals = results + QUERIES * result_floats(attended(step)->head_dim);
    for (uint32_t item = first; item < end; item++) {
        struct team team = team_at(step, item);
        scale_queries(step, &team, queries);
        for (uint32_t segment = first_segment(&team); segment < end_segment(&team); segment++) {
            attend_segment(step, &team, queries, segment, results);
            add_results(step, &team, segment, results, totals);
        }
        write_totals(step, &team, totals);
    }
}

void attend_all(struct step *step) {
    uint32_t teams = teams_per_head(step) * attended(step)->heads;
    if (step->end - step->first > 1) {
        pool_run(&step->engine->pool, attend_teams, step, teams, 1);
        return;
    }
    struct team team = team_at(step, 0);
    uint32_t segments = end_segment(&team) - first_segment(&team);
    pool_run(&step->engine->pool, attend_segments, step, teams * segments, 1);
    merge_kept_results(step, teams);
}
