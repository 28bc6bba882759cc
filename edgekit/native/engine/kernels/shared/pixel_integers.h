// Rounding pixels to int8, each with a scale and a centre of its own, and their product.
#pragma once

#include "pixel_endings.h"
#include "rounding.h"

// A set whose instruction wants unsigned activations has them 128 higher, and starts its sums
// lower.
#ifdef START_SUM
enum { CODE_OFFSET = 128 };
#else
enum { CODE_OFFSET = 0 };
#define START_SUM(sums, tile, token, value) (void)(value)
#endif

// Returns the larger of each two neighbours, those of `one` first.
INLINE i32x16 halved(i32x16 one, i32x16 other) {
    return __builtin_elementwise_max(__builtin_shufflevector(one, other, 0, 2, 4, 6, 8, 10, 12, 14,
                                                             16, 18, 20, 22, 24, 26, 28, 30),
                                     __builtin_shufflevector(one, other, 1, 3, 5, 7, 9, 11, 13, 15,
                                                             17, 19, 21, 23, 25, 27, 29, 31));
}

enum source { IN_ORDER, GATED_IN_ORDER, SCATTERED };

INLINE f32x16 columns_of(const struct squad *s, enum source source, size_t pixel, size_t column) {
    const float *x =
        s->x[pixel] + (source == SCATTERED ? s->offsets[pixel][column / LANES] : column);
    return source == GATED_IN_ORDER ? load(x) * load(s->gate + column) : load(x);
}

// Finds how far two pixels reach above and below zero, as halves of a vector each. The floats are
// compared by their bits, so that NaN wins, and reaches the output through the scale.
INLINE void reach_of_two(const struct squad *s, enum source source, size_t first, i32x16 *above,
                         i32x16 *below) {
    size_t last = (s->columns - 1) / LANES * LANES;
    i32x16 is_real = lanes_from((uint32_t)last) < (int32_t)s->columns;
    i32x16 high[2];
    u32x16 low[2];
    UNROLLED for (size_t n = 0; n < 2; n++) {
        high[n] = (i32x16)columns_of(s, source, first + n, last) & is_real;
        low[n] = (u32x16)high[n];
    }
    NOT_UNROLLED for (size_t column = 0; column < last; column += LANES) {
        UNROLLED for (size_t n = 0; n < 2; n++) {
            f32x16 values = columns_of(s, source, first + n, column);
            high[n] = __builtin_elementwise_max(high[n], (i32x16)values);
            low[n] = __builtin_elementwise_max(low[n], (u32x16)values);
        }
    }
    *above = halved(high[0], high[1]);
    *below = halved((i32x16)low[0] ^ INT32_MIN, (i32x16)low[1] ^ INT32_MIN);
}

INLINE void round_squad_from(const struct squad *s, enum source source, int8_t *codes,
                             struct squad_scales *scales) {
    i32x16 above[SQUAD / 2];
    i32x16 below[SQUAD / 2];
    UNROLLED for (size_t n = 0; n < SQUAD / 2; n++) {
        reach_of_two(s, source, 2 * n, above + n, below + n);
    }
    i32x16 both = halved(halved(halved(above[0], above[1]), halved(above[2], above[3])),
                         halved(halved(below[0], below[1]), halved(below[2], below[3])));
    f32x16 reach = (f32x16)__builtin_elementwise_max(both, (i32x16){0});
    // A code is rounded once for its value and once for the centre, so this leaves room for both.
    f32x16 scale = (reach + other_half(reach)) * (1.0F / 252.9F);
    f32x16 factor = where(scale > 1e-30F, 1.0F / scale, splat(0.0F));
    f32x16 centre = ((reach - other_half(reach)) * (0.5F * factor) + ROUNDER) - ROUNDER;
    f32x16 shift = (ROUNDER + CODE_OFFSET) - centre;
    store((float *)scales, __builtin_shufflevector(scale, centre * scale, 0, 1, 2, 3, 4, 5, 6, 7,
                                                   16, 17, 18, 19, 20, 21, 22, 23));
    float factors[LANES];
    float shifts[LANES];
    store(factors, factor);
    store(shifts, shift);
    // The weights past the last column are zeros, so any codes do there.
    size_t padded = round_up(s->columns, LANES);
    size_t at_once = MIN(TOKENS, 4);
    NOT_UNROLLED for (size_t first = 0; first < SQUAD; first += at_once) {
        int8_t *to = codes + first / TOKENS * TOKENS * padded + first % TOKENS * RUN;
        NOT_UNROLLED for (size_t column = 0; column < padded; column += LANES) {
            UNROLLED for (size_t t = 0; t < at_once; t++) {
                f32x16 values = fused(columns_of(s, source, first + t, column),
                                      splat(factors[first + t]), splat(shifts[first + t]));
                put_codes(to + column * TOKENS + t * RUN, TOKENS, (i32x16)values);
            }
        }
    }
}

static void round_squad(const struct squad *restrict s, int8_t *restrict codes,
                        struct squad_scales *restrict scales) {
    if (s->offsets[0]) {
        round_squad_from(s, SCATTERED, codes, scales);
    } else if (s->gate) {
        round_squad_from(s, GATED_IN_ORDER, codes, scales);
    } else {
        round_squad_from(s, IN_ORDER, codes, scales);
    }
}

INLINE void end_integers(const struct pixel_product *p, size_t first, const struct sums *sums,
                         const struct operands *of, enum ending ending) {
    const float *scales = p->scales[first / SQUAD].scale + first % SQUAD;
    const float *centres = p->scales[first / SQUAD].centre + first % SQUAD;
    UNROLLED for (size_t n = 0; n < of->tiles; n++) {
        f32x16 scale = term_of(p, n, TERM_SCALE);
        f32x16 bias = term_of(p, n, TERM_BIAS);
        f32x16 row_sum = term_of(p, n, TERM_SUM);
        UNROLLED for (size_t t = 0; t < of->tokens; t++) {
            f32x16 sum = __builtin_convertvector(total(sums, of, n, t), f32x16) * scales[t];
            sum = fused(fused(splat(centres[t]), row_sum, sum), scale, bias);
            end_output(p, ending, p->places[first + t] + n * p->out_tile_floats, sum);
        }
    }
}

INLINE void multiply_pixels(const struct pixel_product *p, size_t first, size_t pixels,
                            const char **ahead, size_t tiles) {
    size_t columns = round_up(p->columns, LANES);
    const int8_t *x = p->codes + first / TOKENS * TOKENS * columns + first % TOKENS * RUN;
    struct operands of = {{0}, x, FOR_POSITIVE_TOKENS, 8, 0, tiles, pixels, TOKENS};
    struct sums sums = {0};
    UNROLLED for (size_t n = 0; n < tiles; n++) {
        of.strips[n] = (const uint8_t *)(p->weights + n * p->tile_floats);
        i32x16 start = (i32x16)((u32x16)term_of(p, n, TERM_WHOLE_SUM) * (uint32_t)-CODE_OFFSET);
        UNROLLED for (size_t t = 0; t < pixels; t++) {
            START_SUM(&sums, n, t, start);
        }
    }
    NOT_UNROLLED do {
        accumulate(&sums, &of);
        of.x += STEP * of.panel;
        UNROLLED for (size_t n = 0; n < tiles; n++) {
            of.strips[n] += (size_t)GROUPS * LINE;
            __builtin_prefetch(*ahead + n * LINE, 0, 2);
        }
        *ahead += tiles * LINE;
    }
    while (columns -= STEP)
        ;
    FOR_ENDING(p, end_integers, p, first, &sums, &of);
}

// The first four panels fetch the tiles that follow, which are likely the next to be multiplied.
INLINE void multiply_all_pixels(const struct pixel_product *p, size_t tiles) {
    const char *next = (const char *)(p->weights + tiles * p->tile_floats);
    const char *ahead = next;
    size_t first = 0;
    NOT_UNROLLED for (; first + TOKENS / 4 < p->pixels; first += TOKENS) {
        ahead = first < (size_t)GROUPS * TOKENS ? ahead : next;
        multiply_pixels(p, first, TOKENS, &ahead, tiles);
    }
    NOT_UNROLLED for (; first < p->pixels; first++) {
        multiply_pixels(p, first, 1, &ahead, tiles);
    }
}

static void multiply_integers(const struct pixel_product *given) {
    struct pixel_product p = *given; // No store of outputs can change a copy.
    FOR_TILES(&p, multiply_all_pixels, &p);
}
