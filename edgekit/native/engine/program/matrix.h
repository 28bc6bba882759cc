// The one layout of weights, which every CPU reads as it lies in the file.
//
// A matrix is tiles of 16 rows, so that each lane of a vector sums a row of its own. A tile of
// floats is [columns][16]. A tile of integers has its bfloat16 scales, [blocks][16], and then
// strips of 32 columns. A strip is made of lines of 64 bytes, each [16 rows][4 columns]:
//
//   8 bits: 8 lines of signed codes, one for each group of 4 columns.
//
// Codes of 2 to 7 bits are unsigned, and lie in up to three planes, from their lowest bits on. A
// width has the planes that add up to it, and in a byte the first group lies lowest:
//
//   4 lines with four bits of two groups each,
//   2 lines with two bits of four groups each,
//   1 line with one bit of all eight groups.
//
// A matrix of integers may be up to three bands of rows with different widths, one after the other.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { LANES = 16, LINE = 64, STRIP = 32, GROUP = 4 };

struct matrix {
    const uint8_t *data;
    uint32_t columns, rows, bits, block;
    // The columns, with the zeros that fill the last block and the last strip.
    uint32_t padded;
    size_t scale_bytes, tile_bytes;
};

static inline size_t round_up(size_t size, size_t step) {
    return (size + step - 1) / step * step;
}

// `size` has columns, rows, bits and block. With 32 bits, the block is not used.
static inline struct matrix matrix_at(const void *data, const uint32_t size[4]) {
    struct matrix m = {data, size[0], size[1], size[2], size[3], size[0], 0, 0};
    if (m.bits < 32) {
        m.padded = (uint32_t)round_up(m.columns, m.block % STRIP ? 2 * m.block : m.block);
        m.scale_bytes = round_up((size_t)(m.padded / m.block) * LANES * 2, LINE);
    }
    m.tile_bytes = m.scale_bytes + (size_t)m.padded * m.bits * LANES / 8;
    return m;
}

static inline uint32_t tile_count(const struct matrix *m) {
    return (m->rows + LANES - 1) / LANES;
}

enum { MOST_BANDS = 3 };

struct bands {
    uint32_t count, first_row[MOST_BANDS];
    struct matrix of[MOST_BANDS];
};

// After the four sizes of matrix_at, `size` has two for the bands before the last, or zeros. Each
// is the band's rows, which are whole tiles, plus its bits. The last band has the rest.
static inline struct bands bands_at(const void *data, const uint32_t size[6]) {
    struct bands bands = {0};
    uintptr_t start = (uintptr_t)data;
    for (uint32_t row = 0, is_last = 0; !is_last; bands.count++) {
        uint32_t band = bands.count + 1 < MOST_BANDS ? size[4 + bands.count] : 0;
        is_last = !band;
        uint32_t rows = is_last ? size[1] - row : band / LANES * LANES;
        struct matrix m =
            matrix_at((const void *)start, // NOLINT(performance-no-int-to-ptr)
                      (uint32_t[]){size[0], rows, is_last ? size[2] : band % LANES, size[3]});
        bands.of[bands.count] = m;
        bands.first_row[bands.count] = row;
        start += tile_count(&m) * m.tile_bytes;
        row += rows;
    }
    return bands;
}

// Returns the signed code at a column, for the row `lane` of a tile.
static inline int32_t code_at(const struct matrix *m, const uint8_t *tile, size_t lane,
                              size_t column) {
    const uint8_t *byte = tile + m->scale_bytes + column / STRIP * m->bits * LINE;
    byte += lane * GROUP + column % GROUP;
    size_t group = column % STRIP / GROUP;
    if (m->bits == 8) {
        return (int8_t)byte[group * LINE];
    }
    size_t nibble = m->bits & 4;
    int32_t code = nibble ? byte[group / 2 * LINE] >> group % 2 * 4 & 15 : 0;
    if (m->bits & 2) {
        code |= (byte[(nibble + group / 4) * LINE] >> group % 4 * 2 & 3) << nibble;
    }
    size_t top_bit = (m->bits - 1) % 8;
    if (m->bits & 1) {
        code |= (byte[top_bit * LINE] >> group & 1) << top_bit;
    }
    return code - (1 << top_bit);
}

static inline float scale_at(const uint8_t *tile, size_t lane, size_t block) {
    const uint8_t *bytes = tile + (block * LANES + lane) * 2;
    return __builtin_bit_cast(float, (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 24);
}
