// Products in floats: attention's two, and that of a matrix which is not quantized.
#pragma once

#include "vector.h"

// out[row][lane] is the sum of a[row][k] * b[k][lane], in the order of k.
struct panel {
    const float *a;
    const void *b;
    float *out;
    size_t a_stride, out_stride, length;
};

INLINE size_t line_bytes(uint32_t element) {
    return (size_t)LINE >> element;
}

INLINE f32x16 load_elements(const uint8_t *from, uint32_t element) {
    if (element == FLOAT16) {
        u16x16 halves;
        __builtin_memcpy(&halves, from, sizeof halves);
        return from_halves(halves);
    }
    if (element == INT8) {
        i8x16 codes;
        __builtin_memcpy(&codes, from, sizeof codes);
        return __builtin_convertvector(__builtin_convertvector(codes, i32x16), f32x16);
    }
    return load((const float *)from);
}

INLINE void panel_rows(struct panel p, uint32_t element, size_t rows) {
    f32x16 sums[FLOAT_ROWS] = {0};
    const uint8_t *line = p.b;
    for (size_t k = 0; k < p.length; k++, line += line_bytes(element)) {
        if (rows < FLOAT_ROWS) { // With few rows, memory sets the pace.
            __builtin_prefetch(line + 2048);
        }
        f32x16 b = load_elements(line, element);
        UNROLLED for (size_t r = 0; r < rows; r++) {
            sums[r] = fused(splat(p.a[r * p.a_stride + k]), b, sums[r]);
        }
    }
    UNROLLED for (size_t r = 0; r < rows; r++) {
        store(p.out + r * p.out_stride, sums[r]);
    }
}

INLINE void panel_of(struct panel p, uint32_t element, size_t rows) {
    while (rows) {
        size_t now = rows >= FLOAT_ROWS ? FLOAT_ROWS : rows == 5 ? 3 : rows;
        // clang-format off
        switch (now) {
        case FLOAT_ROWS: panel_rows(p, element, FLOAT_ROWS); break;
        case 4: panel_rows(p, element, 4); break;
        case 3: panel_rows(p, element, 3); break;
        case 2: panel_rows(p, element, 2); break;
        default: panel_rows(p, element, 1); break;
        }
        // clang-format on
        rows -= now;
        if (rows) {
            p.a += now * p.a_stride;
            p.out += now * p.out_stride;
        }
    }
}

static __attribute__((noinline)) void multiply_panel(const struct panel *p, uint32_t element,
                                                     size_t rows) {
    if (element == FLOAT16) {
        panel_of(*p, FLOAT16, rows);
    } else if (element == INT8) {
        panel_of(*p, INT8, rows);
    } else {
        panel_of(*p, FLOAT32, rows);
    }
}

static void float_product(const struct matrix *m, const uint8_t *tile, const float *x,
                          size_t stride, uint32_t tokens, float *sums) {
    multiply_panel(&(struct panel){x, tile, sums, stride, LANES, m->columns}, FLOAT32, tokens);
}

static void narrow(uint32_t element, const float *from, const float *scales, uint32_t count,
                   void *elements) {
    f32x16 x = load_some(from, count);
    if (element == FLOAT16) {
        u16x16 halves = to_halves(x);
        __builtin_memcpy(elements, &halves, sizeof halves);
    } else if (element == INT8) {
        x = where(lanes_from(0) < (int32_t)count, x / load_some(scales, count), splat(0.0F));
        x = where(x > -127.0F, where(x < 127.0F, x, splat(127.0F)), splat(-127.0F));
        i8x16 codes = __builtin_convertvector(nearest(x), i8x16);
        __builtin_memcpy(elements, &codes, sizeof codes);
    } else {
        store(elements, x);
    }
}

// Turns the scores of [start, end) into weights. Those that the query does not see become 0.
INLINE void softmax(float *scores, uint32_t start, uint32_t end, uint32_t from, uint32_t to,
                    float *result) {
    const f32x16 nothing = splat(-__builtin_inff());
    f32x16 best = nothing;
    for (uint32_t i = start; i < end; i += LANES) {
        f32x16 some = load(scores + i);
        if (i < from || i + LANES > to) {
            i32x16 seen = (lanes_from(i) >= (int32_t)from) & (lanes_from(i) < (int32_t)to);
            store(scores + i, some = where(seen, some, nothing));
        }
        best = larger(some, best);
    }
    float highest = highest_lane(best) + 0.0F; // The sum makes one zero of the two.
    f32x16 weights = {0};
    for (uint32_t i = start; i < end; i += LANES) {
        f32x16 some = from < to ? exponential(load(scores + i) - highest) : splat(0.0F);
        store(scores + i, some);
        weights += some;
    }
    result[HIGHEST] = highest;
    result[WEIGHT] = sum_lanes(weights);
}

// A weight of 0 adds exactly nothing, so a query's result does not depend on its neighbours.
static void attend(const struct segment *s, float *results) {
    uint32_t from = SEGMENT;
    uint32_t to = 0;
    for (size_t q = 0; q < s->count; q++) {
        from = s->from[q] < from ? s->from[q] : from;
        to = s->to[q] > to ? s->to[q] : to;
    }
    _Alignas(LINE) float scores[QUERIES][SEGMENT];
    size_t line = line_bytes(s->element);
    size_t stride = LANES + s->width;
    uint32_t start = from / LANES * LANES;
    for (size_t i = start; i < to; i += LANES) {
        const uint8_t *keys = (const uint8_t *)s->keys + i / LANES * s->width * line;
        struct panel p = {s->queries, keys, &scores[0][i], s->width, SEGMENT, s->head_dim};
        multiply_panel(&p, s->element, s->count);
    }
    for (size_t q = 0; q < s->count; q++) {
        for (size_t i = start; s->cap != 0.0F && i < to; i += LANES) {
            store(&scores[q][i], hyperbolic_tangent(load(&scores[q][i]) / s->cap) * s->cap);
        }
        softmax(scores[q], start, to, s->from[q], s->to[q], results + q * stride);
    }
    for (size_t i = 0; i < s->width && from < to; i += LANES) {
        const uint8_t *values = (const uint8_t *)s->values + (i / LANES * SEGMENT + from) * line;
        struct panel p = {&scores[0][from], values, results + LANES + i,
                          SEGMENT,          stride, to - from};
        multiply_panel(&p, s->element, s->count);
    }
}

static void merge(float *totals, const float *results, size_t stride, uint32_t width,
                  uint32_t count) {
    // One vector has both sides of all queries.
    float sides[2][QUERIES] = {0};
    f32x16 own = {0};
    UNROLLED for (size_t q = 0; q < QUERIES; q++) {
        size_t at = (q < count ? q : 0) * stride + HIGHEST;
        own[q] = totals[at];
        own[QUERIES + q] = results[at];
    }
    f32x16 highest = larger(other_half(own), own);
    store(&sides[0][0], exponential(own - highest));
    for (size_t q = 0; q < count; q++, totals += stride, results += stride) {
        totals[HIGHEST] = results[HIGHEST] > totals[HIGHEST] ? results[HIGHEST] : totals[HIGHEST];
        totals[WEIGHT] = totals[WEIGHT] * sides[0][q] + results[WEIGHT] * sides[1][q];
        for (size_t i = LANES; i < LANES + width; i += LANES) {
            store(totals + i,
                  fused(load(results + i), splat(sides[1][q]), load(totals + i) * sides[0][q]));
        }
    }
}
