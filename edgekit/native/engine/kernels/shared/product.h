// The loops of an integer product, around the multiply-adds of one instruction set.
//
// The file that includes this defines:
//   TOKENS       how many tokens its registers hold sums for
//   struct sums  those sums, which start as zeros
//   accumulate   adds sixteen columns for 1 or TOKENS tokens
//   total        gives one token's sums, a row in each lane
//   OFFSET_8     what `accumulate` adds to an 8-bit code, if its instruction wants it unsigned
//   SIGNED       1 if its instruction takes signed codes, so that unpacking removes their offset
//   ARRANGE      if it needs one, a function that reorders two unpacked groups for TOKENS tokens
#pragma once

#include "floats.h"
#include "recurrence.h"
#include "rows.h"

#ifdef ARRANGE
enum { ARRANGES = 1 };
#else
enum { ARRANGES = 0 };
#define ARRANGE(groups)
#endif

enum { PREFETCH_BYTES = 1024, LONGEST_SPAN = 128 };

INLINE f32x16 scales_at(const uint8_t *tile, size_t block) {
    u16x16 halves;
    __builtin_memcpy(&halves, tile + block * sizeof halves, sizeof halves);
    return (f32x16)(__builtin_convertvector(halves, u32x16) << 16);
}

// This is the only rounding in a product. Every instruction set does it alike, block after block.
INLINE f32x16 add_block(f32x16 before, i32x16 sums, int has_offset, f32x16 scales,
                        const struct rounded_block *x) {
    i32x16 exact = has_offset ? (i32x16)((u32x16)sums + x->correction) : sums;
    return fused(__builtin_convertvector(exact, f32x16), scales * x->scale, before);
}

INLINE uint32_t offset_of(uint32_t bits) {
    return bits == 8 ? OFFSET_8 : 1U << (bits - 1);
}

static void round_row(const struct matrix *m, const float *x, int8_t *codes,
                      struct rounded_block *blocks) {
    round_blocks(m, x, codes, blocks, offset_of(m->bits));
}

INLINE i32x16 sums_of_span(const uint8_t *strip, const int8_t *x, size_t span, uint32_t bits) {
    struct sums sums = {0};
    const int8_t *end = x + span;
    NOT_UNROLLED do {
        UNROLLED for (size_t line = 0; line < bits; line++) {
            __builtin_prefetch(strip + PREFETCH_BYTES + line * LINE);
        }
        accumulate(&sums, (struct codes){strip, bits, 0}, x, 0, 1, bits);
        accumulate(&sums, (struct codes){strip, bits, GROUPS}, x + STEP, 0, 1, bits);
        strip += (size_t)bits * LINE;
    }
    while ((x += STRIP) < end)
        ;
    return total(&sums, 0, 1);
}

// For one token, memory sets the pace, so the codes are unpacked as they stream through. The tiles
// take turns, each with a span of a block.
INLINE void one_token(struct matrix m, const uint8_t *const *tiles, size_t count, struct rounded x,
                      float *out, uint32_t bits) {
    i32x16 earlier[STREAMS];
    __builtin_memset(out, 0, sizeof(float[STREAMS][LANES]));
    for (size_t block = 0, column = 0; column < m.padded; block++) {
        for (size_t left = m.block, span = 0; left; left -= span, column += span) {
            span = left < LONGEST_SPAN ? left : LONGEST_SPAN;
            size_t strips = m.scale_bytes + column / STRIP * bits * LINE;
            NOT_UNROLLED for (size_t n = 0; n < count; n++) {
                i32x16 sums = sums_of_span(tiles[n] + strips, x.codes + column, span, bits);
                if (left < m.block) {
                    sums += earlier[n];
                }
                if (span < left) {
                    earlier[n] = sums;
                    continue;
                }
                f32x16 scales = scales_at(tiles[n], block);
                f32x16 before = load(out + n * LANES);
                store(out + n * LANES,
                      add_block(before, sums, offset_of(bits) > 0, scales, x.blocks + block));
            }
        }
    }
}

INLINE void unpack(const struct matrix *m, const uint8_t *strip, uint8_t *bytes, uint32_t bits) {
    for (size_t column = 0; column < m->padded; column += STRIP, strip += (size_t)bits * LINE) {
        UNROLLED for (uint32_t first = 0; first < STRIP / GROUP; first += 2) {
            struct codes codes = {strip, bits, first};
            uint8_t offset = (uint8_t)(SIGNED ? offset_of(bits) : 0);
            line_t groups[2] = {group_of(codes, 0) - offset, group_of(codes, 1) - offset};
            ARRANGE(groups);
            __builtin_memcpy(bytes, groups, sizeof groups);
            bytes += sizeof groups;
        }
    }
}

INLINE void many_tokens(const struct matrix *m, const uint8_t *tile, const uint8_t *bytes,
                        struct rounded x, float *out, uint32_t bits) {
    const int8_t *end = x.codes + m->padded;
    __builtin_memset(out, 0, sizeof(float[TOKENS][LANES]));
    for (size_t block = 0; x.codes < end; block++) {
        struct sums sums = {0};
        const int8_t *block_end = x.codes + m->block;
        NOT_UNROLLED do {
            accumulate(&sums, (struct codes){bytes, 8, 0}, x.codes, x.code_stride, TOKENS, bits);
            bytes += sizeof(line_t[GROUPS]);
        }
        while ((x.codes += STEP) < block_end)
            ;
        f32x16 scales = scales_at(tile, block);
        UNROLLED for (size_t t = 0; t < TOKENS; t++) {
            const struct rounded_block *of_token = x.blocks + t * x.block_stride + block;
            f32x16 before = load(out + t * LANES);
            i32x16 exact = total(&sums, t, TOKENS);
            store(out + t * LANES, add_block(before, exact, offset_of(bits) > 0, scales, of_token));
        }
    }
}

// Each width gets its own copy of a function, in which the width is a constant.
#define FOR_WIDTH(bits, function, ...)                                                             \
    ((bits) == 8   ? function(__VA_ARGS__, 8)                                                      \
     : (bits) == 4 ? function(__VA_ARGS__, 4)                                                      \
     : (bits) == 5 ? function(__VA_ARGS__, 5)                                                      \
     : (bits) == 2 ? function(__VA_ARGS__, 2)                                                      \
     : (bits) == 6 ? function(__VA_ARGS__, 6)                                                      \
                   : function(__VA_ARGS__, 7))

static void decode(const struct matrix *m, const uint8_t *const *tiles, uint32_t count,
                   struct rounded x, float *sums) {
    FOR_WIDTH(m->bits, one_token, *m, tiles, count, x, sums);
}

// Once unpacked, fewer bits are no different from 5, and signed codes of any width from 8 bits.
static __attribute__((noinline)) void prefill(const struct matrix *m, const uint8_t *tile,
                                              const uint8_t *bytes, struct rounded x, float *out) {
    uint32_t bits = SIGNED ? 8 : m->bits < 5 ? 5 : m->bits;
    FOR_WIDTH(bits, many_tokens, m, tile, bytes, x, out);
}

static void product(const struct matrix *m, const uint8_t *tile, struct rounded x, uint32_t tokens,
                    float *sums, void *scratch) {
    const uint8_t *bytes = tile + m->scale_bytes;
    if (m->bits < 8 || ARRANGES) {
        FOR_WIDTH(m->bits, unpack, m, bytes, scratch);
        bytes = scratch;
    }
    // The next tile is fetched a share at a time, while this one is computed.
    const uint8_t *next = tile + m->tile_bytes;
    size_t share = m->tile_bytes / LINE / ((tokens + TOKENS - 1) / TOKENS) + 1;
    for (size_t t = 0; t < tokens; t += TOKENS) {
        for (size_t line = 0; line < share; line++, next += LINE) {
            __builtin_prefetch(next, 0, 2);
        }
        prefill(m, tile, bytes, from_token(x, t), sums + t * LANES);
    }
}

#define KERNELS(name)                                                                              \
    {name, row, round_row, product, decode, float_product, narrow, attend, merge, recur}
