// The arithmetic of resampling. It is compiled for the baseline, and on x86 once more WITH_AVX2.
#pragma once

#include "plan.h"

typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef uint8_t u8x32 __attribute__((vector_size(32)));
typedef int16_t i16x16 __attribute__((vector_size(32)));
typedef uint16_t u16x16 __attribute__((vector_size(32)));
typedef int32_t i32x16 __attribute__((vector_size(64)));

#define INLINE static inline __attribute__((always_inline))
#define CONVERTED(vector, type) __builtin_convertvector(vector, type)
#define AT_LEAST(vector, least) __builtin_elementwise_max(vector, (__typeof__(vector)){0} + (least))
#define AT_MOST(vector, most) __builtin_elementwise_min(vector, (__typeof__(vector)){0} + (most))

INLINE u8x32 bytes_at(const uint8_t *from) {
    u8x32 bytes;
    memcpy(&bytes, from, sizeof bytes);
    return bytes;
}

INLINE i16x16 levels_at(const uint8_t *from) {
    u8x16 bytes;
    memcpy(&bytes, from, sizeof bytes);
    return CONVERTED(bytes, i16x16);
}

// These interleave the early or the late bytes of each half of two vectors, as one instruction
// does.
#define FOUR_PAIRS(n) (n), (n) + 32, (n) + 1, (n) + 33, (n) + 2, (n) + 34, (n) + 3, (n) + 35
#define PAIRS(n) FOUR_PAIRS(n), FOUR_PAIRS((n) + 4), FOUR_PAIRS((n) + 16), FOUR_PAIRS((n) + 20)

INLINE u8x32 early_pairs(u8x32 one, u8x32 other) {
    return __builtin_shufflevector(one, other, PAIRS(0));
}

INLINE u8x32 late_pairs(u8x32 one, u8x32 other) {
    return __builtin_shufflevector(one, other, PAIRS(8));
}

// ---- Reading ----

// BT.601's factors have 13 bits after the point, and levels have 5 until they are rounded.
enum { LEVEL_BITS = 5 };

struct colours {
    int16_t luma, red_of_v, green_of_u, green_of_v, blue_of_u;
    // The level of a Y of 128, and half a level for rounding.
    int16_t offset;
};

static const struct colours COLOURS[] = {
    [EDGEKIT_FULL_RANGE] = {8192, 11485, -2819, -5850, 14516, 4096 + 16},
    [EDGEKIT_LIMITED_RANGE] = {9539, 13075, -3209, -6660, 16525, 4173 + 17},
};

// Takes a sample in the high byte of each lane, and multiplies its distance from 128.
INLINE i16x16 product_of(u16x16 samples, int16_t factor) {
    i32x16 centred = CONVERTED((i16x16)(samples ^ 0x8000), i32x16);
    return CONVERTED(centred * (int32_t)factor >> 16, i16x16);
}

INLINE u16x16 chroma_at(const uint8_t *from, size_t pixel_stride) {
    return (pixel_stride == 1 ? (u16x16)levels_at(from) : (u16x16)bytes_at(from)) << 8;
}

// An even pixel and the odd one after it share a lane, as they share their U and V.
INLINE void store_levels(i16x16 even, i16x16 odd, uint8_t *to) {
    even >>= LEVEL_BITS;
    odd >>= LEVEL_BITS;
#ifdef WITH_AVX2
    u8x32 apart = (u8x32)__builtin_ia32_packuswb256(even, odd);
    u8x32 both =
        __builtin_shufflevector(apart, apart, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15,
                                16, 24, 17, 25, 18, 26, 19, 27, 20, 28, 21, 29, 22, 30, 23, 31);
#else
    u16x16 both = (u16x16)AT_MOST(AT_LEAST(even, 0), 255) | (u16x16)AT_MOST(AT_LEAST(odd, 0), 255)
                                                                << 8;
#endif
    memcpy(to, &both, LANES);
}

struct samples {
    const uint8_t *y, *u, *v;
};

// Colours are clipped before they are mixed. Mixing Y, U and V would be off beside saturated ones.
INLINE void read_yuv(struct samples from, size_t pixel_stride, struct colours colours,
                     struct block *to) {
    u16x16 luma = (u16x16)bytes_at(from.y);
    i16x16 even = product_of(luma << 8, colours.luma) + colours.offset;
    i16x16 odd = product_of(luma & 0xFF00, colours.luma) + colours.offset;
    u16x16 u = chroma_at(from.u, pixel_stride);
    u16x16 v = chroma_at(from.v, pixel_stride);
    i16x16 red = product_of(v, colours.red_of_v);
    i16x16 green = product_of(u, colours.green_of_u) + product_of(v, colours.green_of_v);
    i16x16 blue = product_of(u, colours.blue_of_u);
    store_levels(even + red, odd + red, to->channels[0]);
    store_levels(even + green, odd + green, to->channels[1]);
    store_levels(even + blue, odd + blue, to->channels[2]);
}

static void read_rgb(const uint8_t *restrict from, struct block *restrict to) {
    for (size_t n = 0; n < LANES; n++, from += CHANNELS) {
        to->channels[0][n] = from[0];
        to->channels[1][n] = from[1];
        to->channels[2][n] = from[2];
    }
}

static void read_with_alpha(const struct passing *passing, const uint8_t *restrict from,
                            struct block *restrict to) {
    bool is_bgra = passing->picture.format == EDGEKIT_BGRA;
    uint8_t planes[CHANNELS + 1][LANES];
    for (size_t n = 0; n < LANES; n++, from += CHANNELS + 1) {
        planes[0][n] = from[0];
        planes[1][n] = from[1];
        planes[2][n] = from[2];
        planes[3][n] = from[3];
    }
    for (size_t channel = 0; channel < CHANNELS; channel++) {
        const uint8_t *levels = planes[is_bgra ? 2 - channel : channel];
        for (size_t n = 0; n < LANES; n++) {
            uint16_t darkness = (uint16_t)((255 - levels[n]) * planes[CHANNELS][n] + 127);
            to->channels[channel][n] = (uint8_t)(255 - darkness / 255);
        }
        if (passing->plan->takes_alpha) {
            memcpy(to->channels[channel], planes[CHANNELS], LANES);
        }
    }
}

// Returns the first bytes of a row's rest, in `spare` if a vector would read past them.
INLINE const uint8_t *readable(const uint8_t *from, size_t size_bytes, bool is_last,
                               uint8_t *spare) {
    return is_last ? memcpy(spare, from, size_bytes) : from;
}

INLINE void read_frame(const struct passing *passing, size_t x, struct stretch rows, bool is_last,
                       struct block *to) {
    const edgekit_chroma chroma = passing->chroma;
    const struct colours colours = COLOURS[passing->picture.range];
    const uint8_t *luma = passing->picture.pixels + x;
    const size_t stride = stride_of(&passing->picture);
    const size_t left = passing->picture.width - x;
    const size_t chroma_bytes = (left - 1) / 2 * chroma.pixel_stride + 1;
    uint8_t spare[CHANNELS][LANES] = {0};
    for (size_t y = rows.first; y < rows.end; y++) {
        size_t at = y / 2 * chroma.stride + x / 2 * chroma.pixel_stride;
        struct samples from = {readable(luma + y * stride, left, is_last, spare[0]),
                               readable(chroma.u + at, chroma_bytes, is_last, spare[1]),
                               readable(chroma.v + at, chroma_bytes, is_last, spare[2])};
        read_yuv(from, chroma.pixel_stride, colours, to++);
    }
}

// Reads LANES pixels from column `x` on, of each of some rows of the stored picture.
static void read_blocks(const struct passing *passing, size_t x, struct stretch rows,
                        struct block *to) {
    const edgekit_picture *picture = &passing->picture;
    const size_t left = picture->width - x;
    if (is_yuv(picture)) { // The usual case gets a loop with no calls in it.
        if (left > LANES) {
            read_frame(passing, x, rows, false, to);
        } else {
            read_frame(passing, x, rows, true, to);
        }
        return;
    }
    const size_t step = pixel_bytes(picture->format);
    uint8_t spare[LANES * (CHANNELS + 1)] = {0};
    for (size_t y = rows.first; y < rows.end; y++, to++) {
        const uint8_t *from = picture->pixels + y * stride_of(picture) + x * step;
        from = readable(from, left * step, left < LANES, spare);
        if (picture->format == EDGEKIT_RGB) {
            read_rgb(from, to);
        } else {
            read_with_alpha(passing, from, to);
        }
    }
}

// ---- Turning ----

// Turns 16 lanes of 16 blocks at once, twice over. Four rounds of interleaving are a transposition.
INLINE void turn_part(const struct block *from, size_t channel, size_t first_lane,
                      struct block *to) {
    enum { HALF = LANES / 2 };
    u8x32 lines[2][HALF];
#pragma unroll
    for (size_t n = 0; n < HALF; n++) {
        lines[0][n] = bytes_at(from[n].channels[channel]);
    }
#pragma unroll
    for (size_t round = 0; round < 4; round++) {
        const u8x32 *old = lines[round % 2];
#pragma unroll
        for (size_t n = 0; n < HALF / 2; n++) {
            lines[1 - round % 2][2 * n] = early_pairs(old[n], old[n + HALF / 2]);
            lines[1 - round % 2][2 * n + 1] = late_pairs(old[n], old[n + HALF / 2]);
        }
    }
#pragma unroll
    for (size_t n = 0; n < HALF; n++) {
        memcpy(to[n].channels[channel] + first_lane, &lines[0][n], HALF);
        memcpy(to[HALF + n].channels[channel] + first_lane, (uint8_t *)&lines[0][n] + HALF, HALF);
    }
}

// Makes the lanes of LANES blocks into blocks.
__attribute__((noinline)) static void turn(const struct block *from, struct block *to) {
#pragma nounroll
    for (size_t part = 0; part < (size_t)2 * CHANNELS; part++) {
        size_t first = part / CHANNELS * (LANES / 2);
        turn_part(from + first, part % CHANNELS, first, to);
    }
}

// ---- Mixing ----

#ifdef WITH_AVX2
typedef int32_t i32x8 __attribute__((vector_size(32)));

// The lanes are in the order in which interleaving leaves them, and packing puts them back.
struct sums {
    i32x8 parts[4];
};

INLINE void add_pair(struct sums *sums, const uint8_t *one, const uint8_t *other,
                     const int16_t *weights) {
    int32_t pair = 0;
    memcpy(&pair, weights, sizeof pair);
    i16x16 both = (i16x16)((i32x8){0} + pair);
    u8x32 early = early_pairs(bytes_at(one), bytes_at(other));
    u8x32 late = late_pairs(bytes_at(one), bytes_at(other));
    sums->parts[0] += __builtin_ia32_pmaddwd256((i16x16)early_pairs(early, (u8x32){0}), both);
    sums->parts[1] += __builtin_ia32_pmaddwd256((i16x16)late_pairs(early, (u8x32){0}), both);
    sums->parts[2] += __builtin_ia32_pmaddwd256((i16x16)early_pairs(late, (u8x32){0}), both);
    sums->parts[3] += __builtin_ia32_pmaddwd256((i16x16)late_pairs(late, (u8x32){0}), both);
}

INLINE void store_sums(struct sums sums, uint8_t *to) {
    u8x32 bytes =
        (u8x32)__builtin_ia32_packuswb256(__builtin_ia32_packssdw256(sums.parts[0], sums.parts[1]),
                                          __builtin_ia32_packssdw256(sums.parts[2], sums.parts[3]));
    memcpy(to, &bytes, LANES);
}
#else
struct sums {
    i32x16 parts[2];
};

INLINE void add_pair(struct sums *sums, const uint8_t *one, const uint8_t *other,
                     const int16_t *weights) {
    for (size_t n = 0; n < 2; n++) {
        sums->parts[n] += CONVERTED(levels_at(one + 16 * n), i32x16) * (int32_t)weights[0];
        sums->parts[n] += CONVERTED(levels_at(other + 16 * n), i32x16) * (int32_t)weights[1];
    }
}

INLINE void store_sums(struct sums sums, uint8_t *to) {
    for (size_t n = 0; n < 2; n++) {
        u8x16 bytes = CONVERTED(AT_MOST(AT_LEAST(sums.parts[n], 0), 255), u8x16);
        memcpy(to + 16 * n, &bytes, sizeof bytes);
    }
}
#endif

INLINE void mix_channel(const struct block *lines, size_t channel, struct mix mix, bool is_exact,
                        struct block *to) {
    struct sums high = {0};
    struct sums low = {0};
#pragma nounroll
    for (size_t tap = 0; tap < (size_t)2 * mix.pairs; tap += 2) {
        const uint8_t *one = lines[tap].channels[channel];
        const uint8_t *other = lines[tap + 1].channels[channel];
        add_pair(&high, one, other, mix.high + tap);
        if (is_exact) {
            add_pair(&low, one, other, mix.low + tap);
        }
    }
    const int bits = is_exact ? WEIGHT_BITS : ROUNDED_BITS;
    for (size_t n = 0; n < COUNT_OF(high.parts); n++) {
        high.parts[n] = is_exact ? high.parts[n] * (1 << HALF_BITS) + low.parts[n] : high.parts[n];
        high.parts[n] = (high.parts[n] + (1 << (bits - 1))) >> bits;
    }
    store_sums(high, to->channels[channel]);
}

static void mix_blocks(const struct block *lines, const struct mix *mix, struct block *to) {
#pragma nounroll
    for (size_t channel = 0; channel < CHANNELS; channel++) {
        if (mix->low) {
            mix_channel(lines + mix->first, channel, *mix, true, to);
        } else {
            mix_channel(lines + mix->first, channel, *mix, false, to);
        }
    }
}

// ---- The passes ----

// Fills `lines` with the first pass's old lines, for the strip that starts at a row or a column.
static void read_strip(const struct passing *passing, uint32_t start, struct block *square,
                       struct block *lines) {
    const struct resampling *plan = passing->plan;
    if (!plan->mixes_columns) {
        read_blocks(passing, start, plan->first.reach, lines);
        return;
    }
    struct stretch rows = {start, MIN(start + LANES, plan->second.reach.end)};
    for (size_t x = plan->first.reach.first; x < plan->first.reach.end; x += LANES) {
        read_blocks(passing, x, rows, square);
        turn(square, lines + (x - plan->first.reach.first));
    }
}

static void first_pass(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct passing *passing = job;
    const struct resampling *plan = passing->plan;
    struct block *lines = plan->strips + thread * room_for(&plan->first);
    _Alignas(LANES) struct block square[LANES] = {0};
    for (uint32_t strip = first; strip < end; strip++) {
        read_strip(passing, plan->second.reach.first + strip * LANES, square, lines);
        struct block *to = plan->between + (size_t)strip * LANES;
        for (size_t done = 0; done < plan->first.count; done += LANES) {
            for (size_t n = 0; n < MIN(plan->first.count - done, LANES); n++) {
                mix_blocks(lines, &plan->first.mixes[done + n], &square[n]);
            }
            turn(square, to + done / LANES * room_for(&plan->second));
        }
    }
}

// Writes the first `count` pixels of a block, `step` elements apart.
static void paint(const struct canvas *canvas, struct block *block, size_t at, size_t step,
                  size_t count) {
    for (size_t n = 0; canvas->is_grey && n < LANES; n++) {
        block->channels[0][n] =
            grey_of(block->channels[0][n], block->channels[1][n], block->channels[2][n]);
    }
    for (size_t channel = 0; channel < (canvas->is_grey ? 1 : CHANNELS); channel++) {
        const uint8_t *levels = block->channels[channel];
        if (canvas->bytes) {
            uint8_t *to = canvas->bytes + canvas->starts[channel] + at;
            for (size_t n = 0; n < count; n++) {
                to[n * step] = levels[n];
            }
            continue;
        }
        const float *values = canvas->values[channel];
        float *to = canvas->floats + canvas->starts[channel] + at;
#pragma unroll 8
        for (size_t n = 0; n < count; n++) {
            to[n * step] = values[levels[n]];
        }
    }
}

static void second_pass(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct passing *passing = job;
    const struct resampling *plan = passing->plan;
    const struct canvas *canvas = &passing->canvas;
    size_t line_step = plan->is_height_first ? canvas->across : canvas->down;
    size_t step = plan->is_height_first ? canvas->down : canvas->across;
    for (size_t line = first; line < end; line++) {
        for (size_t done = 0; done < plan->first.count; done += LANES) {
            struct block block;
            const struct block *lines = plan->between + done / LANES * room_for(&plan->second);
            mix_blocks(lines, &plan->second.mixes[line], &block);
            paint(canvas, &block, line * line_step + done * step, step,
                  MIN(plan->first.count - done, LANES));
        }
    }
}
