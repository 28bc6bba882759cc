// Attention over a SCALED_INT8 cache, as two integer products.
//
// A query and each entry have their own scales. A value's scale goes into its score as an exponent,
// so one softmax gives weights that already hold it. Those are rounded to 7 bits, with a scale for
// each half of a segment: every CPU multiplies such bytes exactly, and at full speed.
#pragma once

#include "rounding.h"
#include "rows.h"

enum { HALF = SEGMENT / 2, PAIR = TILES > 1 ? 2 : 1, CACHE_AHEAD_BYTES = 2048 };
static const float LOG2_E = 1.44269504F, LN_2 = 0.693147181F, UNSEEN = -1e30F;

// Scores are in powers of two, so each query's scale holds LOG2_E. Its sum holds OFFSET_8.
struct rounded_queries {
    struct rounded_block of[QUERIES];
    int8_t codes[]; // One panel.
};

// 127 times 2 to the x, within 0.01%. It holds up to 100, and stops falling at -80. NaN stays NaN.
INLINE f32x16 power_of_two(f32x16 x) {
    x = where(-80.0F > x, splat(-80.0F), x);
    f32x16 rounded = x + ROUNDER;
    f32x16 rest = x - (rounded - ROUNDER);
    f32x16 series = fused(splat(127 * 0.05500893F), rest, splat(127 * 0.24221097F));
    series = fused(fused(series, rest, splat(127 * 0.69328293F)), rest, splat(127.0F));
    return series * (f32x16)(((u32x16)rounded << 23) + (127U << 23));
}

// Writes a head, turned and filled up with zeros, and returns its width.
INLINE uint32_t turn_head(const float *head, uint32_t head_dim, float *turned) {
    uint32_t width = cache_width(SCALED_INT8, head_dim);
    if (head_dim < width) {
        for (size_t i = 0; i < width; i += LANES) {
            store(turned + i, i < head_dim ? load_some(head + i, head_dim - i) : splat(0.0F));
        }
        head = turned;
    }
    hadamard(turned, head, turned_channels(width), width / turned_channels(width), 1.0F);
    return width;
}

static void store_scaled(const float *key, const float *value, uint32_t head_dim, uint8_t *keys,
                         size_t slot) {
    _Alignas(LINE) float turned[MOST_HEAD_DIM];
    size_t width = turn_head(key, head_dim, turned);
    uint8_t *values = keys + SEGMENT * width;
    struct entry_scales *scales = (struct entry_scales *)(values + SEGMENT * width);
    float largest = largest_of(turned, width);
    float factor = factor_for(largest);
    scales->of_key[slot] = largest / 127.0F;

    // A float's bits are its logarithm, less at most 0.087. A step past 2^30 counts as overflow.
    float step = largest_of(value, head_dim) / 127.0F;
    int32_t bits = __builtin_bit_cast(int32_t, step > 0x1p-30F ? step : 0x1p-30F);
    float exponent = (float)(bits - (127 << 23)) * 0x1p-23F + 0.09F;
    float inverse =
        step < 0x1p30F ? power_of_two(splat(-exponent))[0] / 127.0F : __builtin_nanf("");
    scales->exponent[slot] = exponent;
    scales->inverse[slot] = inverse;

    for (size_t i = 0; i < width; i += LANES) {
        i8x16 codes = __builtin_convertvector(nearest(load(turned + i) * factor), i8x16);
        uint8_t *to = keys + scaled_key_index(width, slot, i);
        UNROLLED for (size_t g = 0; g < GROUPS; g++) {
            __builtin_memcpy(to + g * LINE, (int8_t *)&codes + g * GROUP, GROUP);
        }
        f32x16 some = i < head_dim ? load_some(value + i, head_dim - i) : splat(0.0F);
        i32x16 wide = nearest(some * inverse);
        to = values + scaled_value_index(slot, i);
        // Other threads may be writing the bytes in between.
        UNROLLED for (size_t lane = 0; lane < LANES; lane++) {
            to[lane * GROUP] = (uint8_t)wide[lane];
        }
    }
}

static void round_query(const float *query, uint32_t head_dim, float scale, void *to,
                        size_t index) {
    _Alignas(LINE) float turned[MOST_HEAD_DIM];
    struct rounded_queries *queries = to;
    uint32_t width = turn_head(query, head_dim, turned);
    struct rounded_block block =
        round_block(turned, width, width, queries->codes + index * RUN, QUERIES);
    block.sum *= OFFSET_8;
    block.scale *= scale * LOG2_E / (float)turned_channels(width);
    queries->of[index] = block;
}

struct attending {
    _Alignas(LINE) float scores[QUERIES][SEGMENT];
    // The rounded weights, as one panel.
    int8_t codes[QUERIES * SEGMENT];
    // For each half and query: the highest score, the weights' sums by lane, and their scale.
    float highest[2][QUERIES], factors[2][QUERIES];
    f32x16 weights[2][QUERIES];
    const struct segment *segment;
    const struct entry_scales *scales;
    float *results;
    // The halves that any query sees.
    size_t first_half, end_half;
};

// Multiplies PAIR tiles, which lie `tile_bytes` apart, by some queries.
INLINE void multiply_pair(struct sums *sums, struct operands *of, const uint8_t *tile,
                          size_t tile_bytes, size_t columns) {
    const uint8_t *end = tile + columns * LANES;
    NOT_UNROLLED do {
        UNROLLED for (size_t n = 0; n < PAIR; n++) {
            of->strips[n] = tile + n * tile_bytes;
            // With few queries, memory sets the pace.
            UNROLLED for (size_t g = 0; g < (of->tokens < QUERIES ? GROUPS : 0); g++) {
                __builtin_prefetch(of->strips[n] + (size_t)PAIR * CACHE_AHEAD_BYTES + g * LINE);
            }
        }
        accumulate(sums, of);
        of->x += (size_t)STEP * QUERIES;
    }
    while ((tile += (size_t)GROUPS * LINE) < end)
        ;
}

INLINE void find_scores(struct attending *a, size_t first, size_t count) {
    const struct segment *s = a->segment;
    const struct rounded_queries *queries = s->queries;
    size_t width = s->width;
    for (size_t slot = a->first_half * HALF; slot < a->end_half * HALF;
         slot += (size_t)PAIR * LANES) {
        struct sums sums = {0};
        struct operands of = {{0},    queries->codes + first * RUN, PACKED, 8, 0, PAIR, count,
                              QUERIES};
        multiply_pair(&sums, &of, (const uint8_t *)s->keys + slot * width, width * LANES, width);
        UNROLLED for (size_t n = 0; n < PAIR; n++) {
            size_t at = slot + n * LANES;
            f32x16 of_keys = load(a->scales->of_key + at);
            f32x16 exponents = s->cap == 0.0F ? load(a->scales->exponent + at) : splat(0.0F);
            UNROLLED for (size_t q = 0; q < count; q++) {
                struct rounded_block query = queries->of[first + q];
                u32x16 exact = (u32x16)total(&sums, &of, n, q) - (OFFSET_8 ? query.sum : 0);
                f32x16 scores = __builtin_convertvector((i32x16)exact, f32x16) * of_keys;
                store(&a->scores[first + q][at], fused(scores, splat(query.scale), exponents));
            }
        }
    }
}

static __attribute__((noinline)) void cap_scores(struct attending *a) {
    float cap = a->segment->cap * LOG2_E;
    for (size_t q = 0; q < a->segment->count; q++) {
        for (size_t i = a->first_half * HALF; i < a->end_half * HALF; i += LANES) {
            f32x16 capped = hyperbolic_tangent(load(&a->scores[q][i]) / cap) * cap;
            store(&a->scores[q][i], capped + load(a->scales->exponent + i));
        }
    }
}

INLINE bool sees_all(const struct segment *s, size_t q, size_t half) {
    return s->from[q] <= half * HALF && s->to[q] >= (half + 1) * HALF;
}

// Keeps the lanes from `slot` on that a query sees. The others may hold anything.
INLINE f32x16 seen(const struct segment *s, size_t q, size_t slot, f32x16 x, float otherwise) {
    i32x16 slots = lanes_from((uint32_t)slot);
    return where((slots >= (int32_t)s->from[q]) & (slots < (int32_t)s->to[q]), x, splat(otherwise));
}

INLINE void find_highest(struct attending *a, size_t q, size_t half, bool is_whole) {
    f32x16 best = {0};
    UNROLLED for (size_t i = 0; i < HALF; i += LANES) {
        f32x16 some = load(&a->scores[q][half * HALF + i]);
        some = is_whole ? some : seen(a->segment, q, half * HALF + i, some, UNSEEN);
        best = i ? larger(some, best) : some;
    }
    a->highest[half][q] = highest_lane(best);
}

INLINE void round_weights(struct attending *a, size_t q, size_t half, bool is_whole) {
    f32x16 sums = {0};
    UNROLLED for (size_t i = 0; i < HALF; i += LANES) {
        size_t slot = half * HALF + i;
        f32x16 weights = power_of_two(load(&a->scores[q][slot]) - a->highest[half][q]);
        f32x16 inverses = load(a->scales->inverse + slot);
        if (!is_whole) {
            weights = seen(a->segment, q, slot, weights, 0.0F);
            inverses = seen(a->segment, q, slot, inverses, 0.0F);
        }
        sums = fused(weights, inverses, sums);
        put_codes(a->codes + index_in_panel(QUERIES, q, slot), QUERIES,
                  (i32x16)(weights + ROUNDER));
    }
    a->weights[half][q] = sums;
}

// What a query does not see adds exactly nothing, so its result does not depend on its neighbours.
static __attribute__((noinline)) void find_weights(struct attending *a) {
    const struct segment *s = a->segment;
    store(&a->highest[0][0], splat(UNSEEN));
    for (size_t half = a->first_half; half < a->end_half; half++) {
        for (size_t q = 0; q < s->count; q++) {
            sees_all(s, q, half) ? find_highest(a, q, half, true) : find_highest(a, q, half, false);
        }
    }
    for (size_t half = a->first_half; half < a->end_half; half++) {
        for (size_t q = 0; q < s->count; q++) {
            sees_all(s, q, half) ? round_weights(a, q, half, true)
                                 : round_weights(a, q, half, false);
        }
    }
    f32x16 own = load(&a->highest[0][0]);
    f32x16 highest = larger(own, other_half(own)) + 0.0F; // The sum makes one zero of the two.
    store(&a->factors[0][0], power_of_two(own - highest) * (1.0F / 127));
    store(&a->highest[0][0], highest * LN_2);
    for (size_t q = 0; q < s->count; q++) {
        f32x16 weights = {0};
        for (size_t half = a->first_half; half < a->end_half; half++) {
            weights = fused(a->weights[half][q], splat(a->factors[half][q]), weights);
        }
        float *result = a->results + q * (LANES + s->width);
        result[HIGHEST] = a->highest[0][q];
        result[WEIGHT] = sum_lanes(weights);
    }
}

INLINE void weigh_values(struct attending *a, size_t first, size_t count) {
    const struct segment *s = a->segment;
    size_t stride = LANES + s->width;
    size_t real = s->count - first;
    for (size_t channel = 0; channel < s->width; channel += (size_t)PAIR * LANES) {
        for (size_t half = a->first_half; half < a->end_half; half++) {
            const uint8_t *tile = s->values;
            const int8_t *codes = a->codes + index_in_panel(QUERIES, first, half * HALF);
            struct sums sums = {0};
            struct operands of = {{0}, codes, FOR_POSITIVE_TOKENS, 8, 0, PAIR, count, QUERIES};
            multiply_pair(&sums, &of, tile + scaled_value_index(half * HALF, channel),
                          (size_t)SEGMENT * LANES, HALF);
            bool is_first = half == a->first_half;
            float *out = a->results + first * stride + LANES + channel;
            UNROLLED for (size_t q = 0; q < count; q++, out += stride) {
                if (q >= real) {
                    continue;
                }
                f32x16 factor = splat(a->factors[half][first + q]);
                UNROLLED for (size_t n = 0; n < PAIR; n++) {
                    f32x16 exact = __builtin_convertvector(total(&sums, &of, n, q), f32x16);
                    f32x16 before = is_first ? splat(0.0F) : load(out + n * LANES);
                    store(out + n * LANES, fused(exact, factor, before));
                }
            }
        }
    }
}

// Calls a function for as many queries at a time as registers hold, or for fewer if fewer are left.
#define FOR_QUERIES(function, a)                                                                   \
    for (size_t first = 0, count = (a)->segment->count; first < count; first += TOKENS) {          \
        count - first > TOKENS / 2 ? function(a, first, TOKENS)                                    \
        : count - first > 1        ? function(a, first, TOKENS / 2)                                \
                                   : function(a, first, 1);                                               \
    }

static void attend_scaled(const struct segment *s, float *results) {
    struct attending a;
    a.segment = s;
    a.scales = (const void *)((const uint8_t *)s->values + (size_t)SEGMENT * s->width);
    a.results = results;
    a.first_half = s->from[0] / HALF;
    a.end_half = (s->to[s->count - 1] + HALF - 1) / HALF;
    FOR_QUERIES(find_scores, &a)
    if (s->cap != 0.0F) {
        cap_scores(&a);
    }
    find_weights(&a);
    FOR_QUERIES(weigh_values, &a)
}
