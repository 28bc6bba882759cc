// Rounding activations to int8.
#pragma once

#include "lines.h"

// Returns the largest size of `count` floats. Sizes are compared by their bits, so that NaN wins,
// and reaches the output through the scale.
INLINE float largest_of(const float *x, size_t count) {
    i32x16 sizes = {0};
    for (size_t i = 0; i < count; i += LANES) {
        sizes = __builtin_elementwise_max(sizes, (i32x16)load_some(x + i, count - i) & INT32_MAX);
    }
    return __builtin_bit_cast(float, __builtin_reduce_max(sizes));
}

INLINE float factor_for(float largest) {
    return largest > 1e-30F ? 127.0F / largest : 0.0F;
}

// Writes the low bytes of sixteen columns. `to` is the place of the first in its panel.
INLINE void put_codes(int8_t *to, size_t panel, i32x16 wide) {
    i8x16 codes = __builtin_convertvector(wide, i8x16);
    UNROLLED for (size_t column = 0; column < LANES; column += RUN) {
        __builtin_memcpy(to + index_in_panel(panel, 0, column), (int8_t *)&codes + column, RUN);
    }
}

// Rounds `count` floats, and fills the rest of the block with zeros.
INLINE struct rounded_block round_block(const float *x, size_t count, size_t block, int8_t *to,
                                        size_t panel) {
    float largest = largest_of(x, count);
    float factor = factor_for(largest);
    u32x16 sums = {0};
    for (size_t i = 0; i < block; i += LANES, to += LANES * panel) {
        i32x16 wide = i < count ? nearest(load_some(x + i, count - i) * factor) : (i32x16){0};
        put_codes(to, panel, wide);
        sums += (u32x16)wide;
    }
    return (struct rounded_block){largest / 127.0F, __builtin_reduce_add(sums)};
}

INLINE uint32_t offset_of(uint32_t bits) {
    return bits == 8 ? OFFSET_8 : 1U << (bits - 1);
}

static void round_row(const struct matrix *m, const float *x, const struct rounded *to,
                      size_t token) {
    size_t size = m->block;
    size_t slots = to->slots;
    size_t panel = slots == 1 ? 1 : PANEL;
    int8_t *codes = to->codes + token / PANEL * PANEL * size + token % PANEL * RUN;
    struct rounded_block *block = to->blocks + token;
    for (size_t start = 0, end = m->padded, columns = m->columns; start < end; start += size) {
        // The usual sizes get code of their own, which keeps a block in registers.
        size_t count = start < columns ? MIN(size, columns - start) : 0;
        const float *some = x + MIN(start, columns);
        *block = count == 192 && size == 192   ? round_block(some, 192, 192, codes, panel)
                 : count == 128 && size == 128 ? round_block(some, 128, 128, codes, panel)
                 : count == 64 && size == 64   ? round_block(some, 64, 64, codes, panel)
                                               : round_block(some, count, size, codes, panel);
        codes += slots * size;
        block += slots;
    }
}
