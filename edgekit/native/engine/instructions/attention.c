// Sharing attention among threads.
//
// Each segment of the cache gives a result of its own, and those are merged in order. So the bits
// are the same whether one thread computes a query's segments or several do.
#include "engine/caches/cache.h"
#include "engine/step.h"

static const struct cache *attended(const struct step *step) {
    return step->weights->needs.caches + step->instruction->ATTEND.cache;
}

// Up to QUERIES queries of one member that share a head of keys. The queries count through that
// head's query heads, token by token.
struct query_group {
    const struct member *member;
    uint32_t kv_head, count;
    uint32_t row[QUERIES], head[QUERIES];
    uint32_t from[QUERIES], to[QUERIES]; // The slots that each query sees.
};

static uint32_t heads_per_kv_head(const struct step *step) {
    return step->instruction->ATTEND.heads / attended(step)->heads;
}

static uint32_t most_queries(const struct step *step) {
    return has_scaled_cache(step->weights) ? QUERIES : FLOAT_ROWS;
}

static uint32_t groups_per_kv_head(const struct step *step, const struct member *member) {
    uint32_t queries = (member->end - member->first) * heads_per_kv_head(step);
    return (queries + most_queries(step) - 1) / most_queries(step);
}

static uint32_t count_groups(const struct step *step, const struct member *member) {
    return groups_per_kv_head(step, member) * attended(step)->heads;
}

static struct query_group group_at(const struct step *step, const struct member *member,
                                   uint32_t index) {
    uint32_t window = step->instruction->ATTEND.window;
    uint32_t heads = heads_per_kv_head(step);
    uint32_t groups = groups_per_kv_head(step, member);
    struct query_group group = {member, .kv_head = index / groups};
    for (uint32_t query = index % groups * most_queries(step);
         group.count < most_queries(step) && member->first + query / heads < member->end;
         query++, group.count++) {
        uint32_t row = member->first + query / heads;
        uint32_t to =
            slot_of(step, step->instruction->ATTEND.is_causal ? row : member->end - 1) + 1;
        group.row[group.count] = row;
        group.head[group.count] = group.kv_head * heads + query % heads;
        group.from[group.count] = window && to > window ? to - window : 0;
        group.to[group.count] = to;
    }
    return group;
}

// Returns the scales of a head's keys (0) or values (1), or NULL unless the cache is INT8.
static const float *scales_of(const struct step *step, const struct query_group *group,
                              size_t which) {
    const struct cache *cache = attended(step);
    const float *all = place_of(step, step->instruction->c, group->member->first);
    return all ? all + (which * cache->heads + group->kv_head) * cache->head_dim : NULL;
}

static void scale_queries(const struct step *step, const struct query_group *group,
                          float *restrict queries) {
    const struct cache *cache = attended(step);
    const float *scales = scales_of(step, group, 0);
    float scale = step->instruction->number;
    size_t width = width_of(step->weights, cache);
    for (size_t q = 0; q < group->count; q++) {
        const float *given = place_of(step, step->instruction->a, group->row[q]);
        given += (size_t)group->head[q] * cache->head_dim;
        if (has_scaled_cache(step->weights)) {
            step->weights->kernels->round_query(given, cache->head_dim, scale, queries, q);
            continue;
        }
        for (size_t i = 0, end = cache->head_dim; i < end; i++) {
            queries[q * width + i] = scales ? given[i] * scale * scales[i] : given[i] * scale;
        }
    }
}

static uint32_t within(uint32_t slot, uint32_t segment) {
    uint32_t start = segment * SEGMENT;
    return slot < start ? 0 : slot - start < SEGMENT ? slot - start : SEGMENT;
}

static void attend_segment(const struct step *step, const struct query_group *group,
                           const float *queries, uint32_t segment, float *results) {
    const struct weights *w = step->weights;
    const struct cache *cache = attended(step);
    const uint8_t *keys = keys_at(group->member->sequence, cache, segment, group->kv_head);
    const float *cap = place_of(step, step->instruction->b, group->member->first);
    struct segment s = {queries,
                        keys,
                        keys + panel_bytes(w, cache),
                        w->header.cache_element,
                        cache->head_dim,
                        width_of(step->weights, cache),
                        group->count,
                        {0},
                        {0},
                        cap ? *cap : 0.0F};
    for (size_t q = 0; q < group->count; q++) {
        s.from[q] = within(group->from[q], segment);
        s.to[q] = within(group->to[q], segment);
    }
    (has_scaled_cache(w) ? w->kernels->attend_scaled : w->kernels->attend)(&s, results);
}

// Adds a segment's results to the totals of the queries that see any of it.
static void add_results(const struct step *step, const struct query_group *group, uint32_t segment,
                        const float *results, float *totals) {
    const struct cache *cache = attended(step);
    size_t stride = result_floats(step, cache->head_dim);
    // Later queries see later slots, so those that go on with their totals lie together.
    uint32_t first = 0;
    uint32_t count = 0;
    for (uint32_t q = 0; q < group->count; q++) {
        if (segment == group->from[q] / SEGMENT) {
            memcpy(totals + q * stride, results + q * stride, stride * sizeof(float));
        } else if (segment > group->from[q] / SEGMENT && segment * SEGMENT < group->to[q]) {
            first = count++ ? first : q;
        }
    }
    if (count) {
        step->weights->kernels->merge(totals + first * stride, results + first * stride, stride,
                                      width_of(step->weights, cache), count);
    }
}

static void write_totals(const struct step *step, const struct query_group *group,
                         const float *total) {
    const struct cache *cache = attended(step);
    const float *scales = scales_of(step, group, 1);
    for (size_t q = 0; q < group->count; q++, total += result_floats(step, cache->head_dim)) {
        float *out = place_of(step, step->instruction->out, group->row[q]);
        out += (size_t)group->head[q] * cache->head_dim;
        float share = 1.0F / total[WEIGHT];
        for (size_t i = 0, end = cache->head_dim; i < end; i++) {
            out[i] = scales ? total[LANES + i] * share * scales[i] : total[LANES + i] * share;
        }
    }
}

static uint32_t first_segment(const struct query_group *group) {
    return group->from[0] / SEGMENT;
}

static uint32_t end_segment(const struct query_group *group) {
    return (group->to[group->count - 1] + SEGMENT - 1) / SEGMENT;
}

static void attend_group(const struct step *step, const struct member *member, uint32_t item,
                         uint32_t thread) {
    float *queries = scratch_of(step, thread);
    float *results = queries + QUERIES * result_floats(step, attended(step)->head_dim);
    float *totals = results + QUERIES * result_floats(step, attended(step)->head_dim);
    struct query_group group = group_at(step, member, item);
    scale_queries(step, &group, queries);
    for (uint32_t segment = first_segment(&group); segment < end_segment(&group); segment++) {
        attend_segment(step, &group, queries, segment, results);
        add_results(step, &group, segment, results, totals);
    }
    write_totals(step, &group, totals);
}

// One token has few groups, so its segments are shared out too, and their results are kept until
// all are done.
static bool shares_segments(const struct member *member) {
    return member->end - member->first == 1;
}

static float *kept_results(const struct step *step, const struct query_group *group,
                           size_t segment) {
    size_t query = segment * step->weights->needs.heads + group->head[0];
    return group->member->segment_results + query * result_floats(step, attended(step)->head_dim);
}

static uint32_t count_items(const struct step *step, const struct member *member) {
    if (!shares_segments(member)) {
        return count_groups(step, member);
    }
    struct query_group group = group_at(step, member, 0);
    return count_groups(step, member) * (end_segment(&group) - first_segment(&group));
}

static void attend_item(const struct step *step, const struct member *member, uint32_t item,
                        uint32_t thread) {
    if (!shares_segments(member)) {
        attend_group(step, member, item, thread);
        return;
    }
    uint32_t groups = count_groups(step, member);
    struct query_group group = group_at(step, member, item % groups);
    uint32_t segment = first_segment(&group) + item / groups;
    float *queries = scratch_of(step, thread);
    scale_queries(step, &group, queries);
    attend_segment(step, &group, queries, segment, kept_results(step, &group, segment));
}

static uint32_t count_merges(const struct step *step, const struct member *member) {
    (void)step;
    return shares_segments(member);
}

static void merge_kept_results(const struct step *step, const struct member *member, uint32_t item,
                               uint32_t thread) {
    (void)item;
    float *totals = scratch_of(step, thread);
    for (uint32_t index = 0, groups = count_groups(step, member); index < groups; index++) {
        struct query_group group = group_at(step, member, index);
        for (uint32_t segment = first_segment(&group); segment < end_segment(&group); segment++) {
            add_results(step, &group, segment, kept_results(step, &group, segment), totals);
        }
        write_totals(step, &group, totals);
    }
}

void attend_to_cache(struct step *step) {
    work_on_members(step, (struct member_work){count_items, attend_item, 1});
    work_on_members(step, (struct member_work){count_merges, merge_kept_results, 1});
}
