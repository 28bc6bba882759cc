// The loops of an integer product.
#pragma once

#include "rounding.h"

#ifdef ARRANGE
enum { ARRANGES = 1 };
#else
enum { ARRANGES = 0 };
#define ARRANGE(groups)
#endif

// Each stream is fetched so far ahead.
enum { FETCHED_BYTES = 3072 };

// Each width gets its own copy of a function, in which the width is a constant.
#define FOR_WIDTH(bits, function, ...)                                                             \
    ((bits) == 8   ? function(__VA_ARGS__, 8)                                                      \
     : (bits) == 7 ? function(__VA_ARGS__, 7)                                                      \
     : (bits) == 6 ? function(__VA_ARGS__, 6)                                                      \
     : (bits) == 5 ? function(__VA_ARGS__, 5)                                                      \
     : (bits) == 4 ? function(__VA_ARGS__, 4)                                                      \
     : (bits) == 3 ? function(__VA_ARGS__, 3)                                                      \
                   : function(__VA_ARGS__, 2))

INLINE f32x16 scales_at(const uint8_t *tile, size_t block) {
    u16x16 halves;
    __builtin_memcpy(&halves, tile + block * sizeof halves, sizeof halves);
    return (f32x16)(__builtin_convertvector(halves, u32x16) << 16);
}

// This is the only rounding in a product. Every instruction set does it alike, block after block.
INLINE f32x16 add_block(f32x16 before, i32x16 sums, bool has_offset, uint32_t bits, f32x16 scales,
                        const struct rounded_block *restrict x) {
    i32x16 exact =
        has_offset ? (i32x16)((u32x16)sums - (((u32x16){0} + x->sum) << (bits - 1))) : sums;
    return fused(__builtin_convertvector(exact, f32x16), scales * x->scale, before);
}

INLINE size_t offset_of_strip(const struct matrix *m, size_t column, uint32_t bits) {
    return m->scale_bytes + column / STRIP * bits * LINE;
}

// One block of TILES tiles and some tokens, by the first of each.
struct place {
    size_t block, tile, token;
};

INLINE struct operands operands_at(const struct product *p, struct place at, enum form form,
                                   size_t tokens, size_t panel, uint32_t bits) {
    size_t slot = at.block * p->x.slots + at.token / panel * panel;
    const int8_t *x = p->x.codes + slot * p->matrix->block + at.token % panel * RUN;
    return (struct operands){{0}, x, form, bits, 0, TILES, tokens, panel};
}

// Adds a block's sums to the outputs, or for the first block writes them there.
INLINE void add_blocks(const struct product *p, struct place at, const struct sums *sums,
                       const struct operands *of, bool has_earlier) {
    f32x16 scales[TILES];
    size_t channels[TILES];
    UNROLLED for (size_t n = 0; n < TILES; n++) {
        scales[n] = scales_at(p->tiles[at.tile + n], at.block);
        channels[n] = p->channels[at.tile + n];
    }
    const struct rounded_block *blocks = p->x.blocks + at.block * p->x.slots + at.token;
    float *const *outs = p->outs + at.token;
    size_t left = p->x.tokens - at.token;
    uint32_t bits = of->form == PACKED ? of->bits : p->matrix->bits;
    UNROLLED for (size_t t = 0; t < of->tokens; t++) {
        // More than half of the tokens are real, or else fewer would have been taken.
        if (t >= left && (t > TOKENS / 2 || of->tokens < TOKENS)) {
            continue;
        }
        float *out = outs[t];
        f32x16 results[TILES];
        UNROLLED for (size_t n = 0; n < TILES; n++) {
            f32x16 before = has_earlier ? load(out + channels[n]) : splat(0.0F);
            results[n] = add_block(before, total(sums, of, n, t), offset_of(of->bits) > 0, bits,
                                   scales[n], blocks + t);
        }
        UNROLLED for (size_t n = 0; n < TILES; n++) {
            store(out + channels[n], results[n]);
        }
    }
}

// Calls a function for as many tokens as registers hold, or for fewer if fewer are left.
#define FOR_TOKENS(function, p, at, ...)                                                           \
    ((p)->x.tokens - (at).token > TOKENS / 2 ? function(p, at, TOKENS, PANEL, __VA_ARGS__)         \
     : (p)->x.tokens > 1                     ? function(p, at, TOKENS / 2, PANEL, __VA_ARGS__)     \
                                             : function(p, at, 1, 1, __VA_ARGS__))

// ---- Few tokens ----
//
// Memory sets the pace, so the codes are unpacked in registers as they stream through, and each
// line that is read has another fetched. Blocks are whole strips.

INLINE void multiply_packed(const struct product *p, struct place at, size_t tokens, size_t panel,
                            uint32_t bits) {
    struct operands of = operands_at(p, at, PACKED, tokens, panel, bits);
    size_t size = p->matrix->block;
    UNROLLED for (size_t n = 0; n < TILES; n++) {
        of.strips[n] = p->tiles[at.tile + n] + offset_of_strip(p->matrix, at.block * size, bits);
    }
    struct sums sums = {0};
    NOT_UNROLLED do {
        UNROLLED for (of.first_group = 0; of.first_group < STRIP / GROUP;
                      of.first_group += GROUPS) {
            UNROLLED for (size_t line = of.first_group / GROUPS; line < bits; line += 2) {
                UNROLLED for (size_t n = 0; n < TILES; n++) {
                    __builtin_prefetch(of.strips[n] + FETCHED_BYTES + line * LINE);
                }
            }
            accumulate(&sums, &of);
            of.x += STEP * of.panel;
        }
        UNROLLED for (size_t n = 0; n < TILES; n++) {
            of.strips[n] += (size_t)bits * LINE;
        }
    }
    while (size -= STRIP)
        ;
    at.block ? add_blocks(p, at, &sums, &of, true) : add_blocks(p, at, &sums, &of, false);
}

INLINE void few_tokens(const struct product *p, uint32_t bits) {
    size_t blocks = p->matrix->padded / p->matrix->block;
    for (struct place at = {0}; at.block < blocks; at.block++) {
        NOT_UNROLLED for (at.tile = 0; at.tile < STREAMS; at.tile += TILES) {
            NOT_UNROLLED for (at.token = 0; at.token < p->x.tokens; at.token += TOKENS) {
                FOR_TOKENS(multiply_packed, p, at, bits);
            }
        }
    }
}

// ---- Many tokens ----
//
// A few columns at a time are unpacked, and stay in the nearest cache for all tokens.

INLINE void unpack_strips(const uint8_t *strip, size_t columns, uint8_t *bytes, uint32_t bits) {
    // Unsigned codes of 8 bits gain their offset here, and signed ones of fewer lose theirs.
    uint8_t change = (uint8_t)(bits == 8 || SIGNED ? offset_of(bits) : 0);
    for (size_t column = 0; column < columns; column += STRIP, strip += (size_t)bits * LINE) {
        UNROLLED for (uint32_t first = 0; first < STRIP / GROUP; first += 2) {
            line_t groups[2] = {group_in(strip, bits, first) - change,
                                group_in(strip, bits, first + 1) - change};
            ARRANGE(groups);
            __builtin_memcpy(bytes, groups, sizeof groups);
            bytes += sizeof groups;
        }
    }
}

// Returns some columns of a tile with a byte for each code, in `room` unless the file has them so.
static __attribute__((noinline)) const uint8_t *
unpacked(const struct matrix *m, const uint8_t *tile, size_t column, size_t count, uint8_t *room) {
    const uint8_t *strip = tile + offset_of_strip(m, column, m->bits);
    if (m->bits == 8 && !OFFSET_8 && !ARRANGES) {
        return strip;
    }
    FOR_WIDTH(m->bits, unpack_strips, strip, count, room);
    return room;
}

struct span {
    // Each stream's codes of the current block.
    const uint8_t *bytes[STREAMS];
    // Each stream is fetched up to `fetched` bytes after its tile's start, and is to be up to
    // `due`.
    size_t fetched[STREAMS / TILES], due;
};

INLINE void multiply_unpacked(const struct product *p, struct place at, size_t tokens, size_t panel,
                              struct span *span, uint32_t bits) {
    struct operands of = operands_at(p, at, UNPACKED, tokens, panel, bits);
    size_t size = p->matrix->block;
    size_t fetched = span->fetched[at.tile / TILES];
    size_t column = 0;
    struct sums sums = {0};
    NOT_UNROLLED do {
        // A line for each step keeps the memory busy, and never fills the CPU's queue for it.
        UNROLLED for (size_t n = 0; n < TILES; n++) {
            __builtin_prefetch(p->tiles[at.tile + n] + fetched);
            of.strips[n] = span->bytes[at.tile + n] + column * LANES;
        }
        fetched += fetched < span->due ? LINE : 0;
        accumulate(&sums, &of);
        of.x += STEP * of.panel;
    }
    while ((column += STEP) < size)
        ;
    span->fetched[at.tile / TILES] = fetched;
    at.block ? add_blocks(p, at, &sums, &of, true) : add_blocks(p, at, &sums, &of, false);
}

INLINE void multiply_block(const struct product *p, size_t block, struct span *span,
                           uint32_t bits) {
    for (struct place at = {block, 0, 0}; at.token < p->x.tokens; at.token += TOKENS) {
        NOT_UNROLLED for (at.tile = 0; at.tile < STREAMS; at.tile += TILES) {
            FOR_TOKENS(multiply_unpacked, p, at, span, bits);
        }
    }
}

// Once unpacked, the width matters only to a kernel that sums in 16 bits, and only from 5 bits up.
INLINE void multiply_block_of_any_width(const struct product *p, size_t block, struct span *span) {
    uint32_t bits = SUMS_IN_16_BITS ? p->matrix->bits : 8;
    if (bits == 8) {
        multiply_block(p, block, span, 8);
    } else if (bits == 7) {
        multiply_block(p, block, span, 7);
    } else if (bits == 6) {
        multiply_block(p, block, span, 6);
    } else {
        multiply_block(p, block, span, 5);
    }
}

// A few tokens have too few steps to fetch it all on the way.
INLINE void fetch_what_is_due(const struct product *p, struct span *span) {
    for (size_t tile = 0; tile < STREAMS; tile += TILES) {
        for (size_t *fetched = span->fetched + tile / TILES; *fetched < span->due;
             *fetched += LINE) {
            UNROLLED for (size_t n = 0; n < TILES; n++) {
                __builtin_prefetch(p->tiles[tile + n] + *fetched);
            }
        }
    }
}

static __attribute__((noinline)) void many_tokens(const struct product *p) {
    const struct matrix *m = p->matrix;
    size_t most = m->block % STRIP ? 2 * m->block : m->block;
    struct span span;
    for (size_t n = 0; n < STREAMS / TILES; n++) {
        span.fetched[n] = FETCHED_BYTES;
    }
    for (size_t column = 0, block = 0; column < m->padded; column += most) {
        for (size_t n = 0; n < STREAMS; n++) {
            span.bytes[n] = unpacked(m, p->tiles[n], column, most, p->scratch + n * most * LANES);
        }
        span.due = offset_of_strip(m, column + most, m->bits) + FETCHED_BYTES;
        for (size_t done = 0; done < most; done += m->block, block++) {
            multiply_block_of_any_width(p, block, &span);
            for (size_t n = 0; n < STREAMS; n++) {
                span.bytes[n] += (size_t)m->block * LANES;
            }
        }
        fetch_what_is_due(p, &span);
    }
}

INLINE void few_tokens_of_any_width(const struct product *p) {
    FOR_WIDTH(p->matrix->bits, few_tokens, p);
}

// Up to so many tokens, unpacking again for each panel costs less than storing what was unpacked.
// On Arm, unpacking takes the units that multiply. On AVX2 it is dear for codes in several fields.
INLINE size_t few_for(uint32_t bits) {
    return SIGNED || (SUMS_IN_16_BITS && bits & (bits - 1)) ? TOKENS : 2 * TOKENS;
}

static inline void product(const struct product *p) {
    if (p->x.tokens <= few_for(p->matrix->bits) && p->matrix->block % STRIP == 0) {
        few_tokens_of_any_width(p);
    } else {
        many_tokens(p);
    }
}
