// A graph's work in floats: products, depthwise filters, and functions of values and of rows.
#pragma once

#include "engine/instructions/angles.h"
#include "pixel_endings.h"
#include "rows.h"

// Registers hold the sums of so many pixels.
enum { FLOAT_PIXELS = TILES > 1 ? 8 : 4 };

// ---- Products ----

INLINE void end_floats(const struct pixel_product *p, size_t first, size_t pixels, size_t tiles,
                       f32x16 sums[][FLOAT_PIXELS], enum ending ending) {
    UNROLLED for (size_t n = 0; n < tiles; n++) {
        f32x16 scale = term_of(p, n, TERM_SCALE);
        f32x16 bias = term_of(p, n, TERM_BIAS);
        UNROLLED for (size_t t = 0; t < pixels; t++) {
            size_t place = p->places[first + t] + n * p->out_tile_floats;
            end_output(p, ending, place, fused(sums[n][t], scale, bias));
        }
    }
}

INLINE void multiply_float_pixels(const struct pixel_product *p, size_t first, size_t pixels,
                                  size_t tiles) {
    f32x16 sums[TILES][FLOAT_PIXELS] = {0};
    const size_t *offset = p->offsets[first / SQUAD];
    const size_t *end = offset + p->columns;
    const float *const *x = p->x + first;
    const float *column = p->weights;
    NOT_UNROLLED do {
        f32x16 weights[TILES];
        UNROLLED for (size_t n = 0; n < tiles; n++) {
            weights[n] = load(column + n * p->tile_floats);
        }
        UNROLLED for (size_t t = 0; t < pixels; t++) {
            f32x16 value = splat(x[t][*offset]);
            UNROLLED for (size_t n = 0; n < tiles; n++) {
                sums[n][t] = fused(value, weights[n], sums[n][t]);
#ifdef __AVX512F__ // Otherwise the compiler loads all pixels first, and runs out of registers.
                __asm__ volatile("" : "+v"(sums[n][t]) : : "memory");
#endif
            }
        }
        column += p->column_floats;
    }
    while (++offset < end)
        ;
    FOR_ENDING(p, end_floats, p, first, pixels, tiles, sums);
}

INLINE void multiply_all_float_pixels(const struct pixel_product *p, size_t tiles) {
    size_t first = 0;
    NOT_UNROLLED for (; first + FLOAT_PIXELS / 4 < p->pixels; first += FLOAT_PIXELS) {
        multiply_float_pixels(p, first, FLOAT_PIXELS, tiles);
    }
    NOT_UNROLLED for (; first < p->pixels; first++) {
        multiply_float_pixels(p, first, 1, tiles);
    }
}

static void multiply_floats(const struct pixel_product *given) {
    struct pixel_product p = *given; // No store of outputs can change a copy.
    FOR_TILES(&p, multiply_all_float_pixels, &p);
}

// `out` has room for a multiple of four columns.
static void widen_tile(const float *tile, uint32_t columns, float *out) {
    for (size_t column = 0; column < columns; column += GROUP, tile += LANES) {
        u32x16 words = (u32x16)load(tile);
        UNROLLED for (size_t n = 0; n < GROUP; n++) {
            i32x16 codes = (i32x16)(words << (uint32_t)(24 - 8 * n)) >> 24;
            store(out + (column + n) * LANES, __builtin_convertvector(codes, f32x16));
        }
    }
}

// ---- Depthwise filters ----

static void gather_tile(const float *x, size_t pixel_floats, uint32_t pixels, float *out) {
    for (size_t n = 0; n < pixels; n++) {
        store(out + n * LANES, load(x + n * pixel_floats));
    }
}

// One slice of the channels, in FILTER_RUN outputs of a row from column `x` on.
struct filter_place {
    size_t y, x, lane;
};

INLINE void bound_run(const struct filtering *f, slice sums[FILTER_RUN]) {
    struct bounds bounds = f->bounds;
    if (f->is_gated) {
        UNROLLED for (size_t n = 0; n < FILTER_RUN; n++) {
            slice sloped = fused_slice(sums[n], slice_of(bounds.slope), slice_of(bounds.offset));
            sums[n] *= clamped_slice(sloped, bounds);
        }
    } else {
        UNROLLED for (size_t n = 0; n < FILTER_RUN; n++) {
            sums[n] = clamped_slice(sums[n], bounds);
        }
    }
}

// Returns `total` plus the first `count` outputs.
INLINE slice store_run(const struct filtering *f, struct filter_place at,
                       const slice sums[FILTER_RUN], slice total, size_t count) {
    float *out = f->out + at.y * f->out_y_floats + at.x * f->out_x_floats + at.lane;
    UNROLLED for (size_t n = 0; n < FILTER_RUN; n++) {
        if (n < count) {
            __builtin_memcpy(out + n * f->out_x_floats, sums + n, sizeof *sums);
            total += sums[n];
        }
    }
    return total;
}

INLINE slice filter_run(const struct filtering *f, struct filter_place at, slice total,
                        size_t window, size_t stride, size_t dilation) {
    const float *taps = f->taps + at.lane;
    slice sums[FILTER_RUN];
    UNROLLED for (size_t n = 0; n < FILTER_RUN; n++) {
        sums[n] = load_slice(taps + f->window_y * window * LANES);
    }
    const float *const *row = f->rows + at.y * f->stride_y;
    NOT_UNROLLED for (size_t left = f->window_y; left--;
                      row += f->dilation_y, taps += window * LANES) {
        if (!*row) {
            continue;
        }
        const float *first = *row + at.x * stride * LANES + at.lane;
        for (size_t tap = 0; tap < window; tap++) {
            slice weight = load_slice(taps + tap * LANES);
            UNROLLED for (size_t n = 0; n < FILTER_RUN; n++) {
                slice value = load_slice(first + (n * stride + tap * dilation) * LANES);
                sums[n] = fused_slice(value, weight, sums[n]);
            }
        }
    }
    bound_run(f, sums);
    size_t left = f->out_width - at.x;
    return left >= FILTER_RUN ? store_run(f, at, sums, total, FILTER_RUN)
                              : store_run(f, at, sums, total, left);
}

// Rows go upward. With even steps, a CPU would fetch ahead into the rows that another core writes.
INLINE void filter_rows(const struct filtering *f, size_t window, size_t stride, size_t dilation) {
    for (struct filter_place at = {.y = f->out_height}; at.y--;) {
        NOT_UNROLLED for (at.lane = 0; at.lane < LANES; at.lane += SLICE_LANES) {
            slice total = {0};
            NOT_UNROLLED for (at.x = 0; at.x < f->out_width; at.x += FILTER_RUN) {
                total = filter_run(f, at, total, window, stride, dilation);
            }
            if (f->sums) {
                __builtin_memcpy(f->sums + at.y * f->sums_y_floats + at.lane, &total, sizeof total);
            }
        }
    }
}

// The usual filters get code of their own, which reads each value once for all its taps.
static void filter(const struct filtering *given) {
    struct filtering f = *given;
    uint32_t window = f.dilation_x == 1 && f.stride_x <= 2 ? f.window_x : 0;
    if (window == 3) {
        f.stride_x == 1 ? filter_rows(&f, 3, 1, 1) : filter_rows(&f, 3, 2, 1);
    } else if (window == 5) {
        f.stride_x == 1 ? filter_rows(&f, 5, 1, 1) : filter_rows(&f, 5, 2, 1);
    } else {
        filter_rows(&f, f.window_x, f.stride_x, f.dilation_x);
    }
}

// ---- Functions of values ----

INLINE f32x16 square_root(f32x16 x) {
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        x[lane] = __builtin_sqrtf(x[lane]);
    }
    return x;
}

INLINE f32x16 sines(f32x16 angles, bool are_cosines) {
    float lanes[LANES];
    store(lanes, angles);
    NOT_UNROLLED for (size_t lane = 0; lane < LANES; lane++) {
        double both[2];
        sine_and_cosine(lanes[lane], both, both + 1);
        lanes[lane] = (float)both[are_cosines];
    }
    return load(lanes);
}

INLINE f32x16 function_of(enum function function, f32x16 a, f32x16 b, struct bounds bounds) {
    switch (function) {
    case OF_ADD:
        return a + b;
    case OF_SUBTRACT:
        return a - b;
    case OF_MULTIPLY:
        return a * b;
    case OF_DIVIDE:
        return a / b;
    case OF_MAXIMUM:
        return where((a > b) | (a != a), a, b); // NOLINT(misc-redundant-expression)
    case OF_MINIMUM:
        return where((a < b) | (a != a), a, b); // NOLINT(misc-redundant-expression)
    case OF_PRELU:
        return where(a < 0.0F, a * b, a);
    case OF_CLAMP:
        return clamped(fused(a, splat(bounds.slope), splat(bounds.offset)), bounds);
    case OF_GATE:
        return gated(a, bounds);
    case OF_SIGMOID:
        return 1.0F / (1.0F + exponential(-a));
    case OF_SILU:
        return silu(a);
    case OF_GELU:
        return gelu_by_tanh(a);
    case OF_GELU_ERF:
        return a * normal_share(a);
    case OF_TANH:
        return hyperbolic_tangent(a);
    case OF_ERF:
        return fused(normal_share(a * 1.41421356F), splat(2.0F), splat(-1.0F));
    case OF_EXP:
        return exponential(a);
    case OF_SQRT:
        return square_root(a);
    case OF_ABS:
        return (f32x16)((i32x16)a & INT32_MAX);
    case OF_SIN:
    case OF_COS:
        return sines(a, function == OF_COS);
    default:
        return a + 0.0F; // This turns -0 into 0.
    }
}

INLINE f32x16 values_at(struct strided of, size_t row, size_t column, size_t count) {
    const float *first = of.start + row * of.row_floats + column * of.column_floats;
    if (of.column_floats <= 1) {
        return of.column_floats ? load(first) : splat(*first);
    }
    f32x16 values;
    UNROLLED for (size_t lane = 0; lane < LANES; lane++) {
        values[lane] = first[MIN(lane, count - 1) * of.column_floats];
    }
    return values;
}

INLINE void put_values(struct strided of, size_t row, size_t column, size_t count, f32x16 values) {
    float *first = of.start + row * of.row_floats + column * of.column_floats;
    if (of.column_floats == 1) {
        store_some(first, values, count);
        return;
    }
    float lanes[LANES];
    store(lanes, values);
    for (size_t lane = 0; lane < MIN(count, (size_t)LANES); lane++) {
        first[lane * of.column_floats] = lanes[lane];
    }
}

// Without b, `m` has a in its place.
INLINE void map_vectors(struct mapping_rows m, enum function function) {
    NOT_UNROLLED for (size_t row = 0; row < m.rows; row++) {
        NOT_UNROLLED for (size_t column = 0; column < m.columns; column += LANES) {
            f32x16 a = load(m.a.start + row * m.a.row_floats + column);
            f32x16 b = load(m.b.start + row * m.b.row_floats + column);
            store(m.out.start + row * m.out.row_floats + column,
                  function_of(function, a, b, m.bounds));
        }
    }
}

// The commonest functions have loops of their own for whole vectors. Returns whether this is one.
INLINE bool maps_vectors(struct mapping_rows m) {
    m.b = m.b.start ? m.b : m.a;
    if (m.columns % LANES || m.out.column_floats != 1 || m.a.column_floats != 1 ||
        m.b.column_floats != 1) {
        return false;
    }
    switch (m.function) {
    case OF_COPY:
        map_vectors(m, OF_COPY);
        return true;
    case OF_ADD:
        map_vectors(m, OF_ADD);
        return true;
    case OF_CLAMP:
        map_vectors(m, OF_CLAMP);
        return true;
    case OF_PRELU:
        map_vectors(m, OF_PRELU);
        return true;
    case OF_GELU_ERF:
        map_vectors(m, OF_GELU_ERF);
        return true;
    default:
        return false;
    }
}

static void map_rows(const struct mapping_rows *given) {
    struct mapping_rows m = *given;
    if (maps_vectors(m)) {
        return;
    }
    for (size_t row = 0; row < m.rows; row++) {
        for (size_t column = 0; column < m.columns; column += LANES) {
            size_t count = m.columns - column;
            f32x16 a = values_at(m.a, row, column, count);
            f32x16 b = m.b.start ? values_at(m.b, row, column, count) : a;
            put_values(m.out, row, column, count, function_of(m.function, a, b, m.bounds));
        }
    }
}

// ---- Functions of rows ----

// Reads a whole vector, with `rest` in the lanes past the row's end.
INLINE f32x16 load_or(const float *x, size_t column, size_t count, float rest) {
    return where(lanes_from((uint32_t)column) < (int32_t)count, load(x + column), splat(rest));
}

INLINE float largest_in(const float *x, size_t count) {
    f32x16 most = splat(x[0]);
    for (size_t column = 0; column < count; column += LANES) {
        most = larger(most, load_or(x, column, count, x[0]));
    }
    return highest_lane(most);
}

// A softmax writes whole vectors.
static void summarise(enum row_summary summary, float *out, const float *x, size_t count,
                      const float *const gain_and_bias[2], float epsilon) {
    f32x16 sums = {0};
    if (summary == ROW_NORM) {
        layer_norm((struct row_operands){out, x, gain_and_bias[0], gain_and_bias[1]}, count,
                   epsilon);
    } else if (summary == ROW_LARGEST) {
        *out = largest_in(x, count);
    } else if (summary == ROW_SOFTMAX) {
        float largest = largest_in(x, count);
        for (size_t column = 0; column < count; column += LANES) {
            f32x16 odds = exponential(load_or(x, column, count, -__builtin_inff()) - largest);
            store(out + column, odds);
            sums += odds;
        }
        float factor = 1.0F / sum_lanes(sums);
        for (size_t column = 0; column < count; column += LANES) {
            store(out + column, load(out + column) * factor);
        }
    } else {
        for (size_t column = 0; column < count; column += LANES) {
            sums += load_or(x, column, count, 0.0F);
        }
        *out = sum_lanes(sums) / (summary == ROW_MEAN ? (float)count : 1.0F);
    }
}

#define PIXEL_FLOATS {multiply_floats, widen_tile, gather_tile, filter, map_rows, summarise}
