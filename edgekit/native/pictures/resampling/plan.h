// What resampling.c plans, and passes.h carries out.
//
// Each pass mixes lines, so that its vectors run along the other direction. The first takes the
// picture in strips, and leaves its results turned, as the lines of the second.
#pragma once

#include "engine/pool.h"
#include "resampling.h"

enum { LANES = 32 };
// Every CPU has quick products of 16 bits. So a weight is cut in two halves, or else rounded.
enum { HALF_BITS = WEIGHT_BITS / 2, ROUNDED_BITS = 14 };

// Neighbouring pixels of one line.
struct block {
    uint8_t channels[CHANNELS][LANES];
};

// Taps in pairs, of which the last may have a weight of 0 for a line that holds anything.
struct mix {
    uint32_t first, pairs;
    // The high halves and the low ones, or the rounded weights and NULL.
    const int16_t *high, *low;
};

struct pass {
    // One for each new line. They count the old ones from the reach's first.
    const struct mix *mixes;
    uint32_t count;
    // The rows or columns of the stored picture. The first is even, as YUV needs.
    struct stretch reach;
};

struct resampling {
    struct workers workers;
    struct pass first, second;
    // The first pass mixes the stored picture's columns, and not its rows.
    bool mixes_columns;
    bool is_height_first, takes_alpha;
    // A strip for each thread, and the second pass's lines for each LANES results of the first.
    struct block *strips, *between;
};

// One picture's work.
struct passing {
    const struct resampling *plan;
    edgekit_picture picture;
    edgekit_chroma chroma;
    struct canvas canvas;
};

static inline uint32_t strips_in(struct stretch reach) {
    return (reach.end - reach.first + LANES - 1) / LANES;
}

// Returns the blocks that hold a pass's old lines, with one more for an odd tap's partner.
static inline size_t room_for(const struct pass *pass) {
    return (size_t)strips_in(pass->reach) * LANES + 1;
}

// The items of the first are strips, and those of the second are new lines.
struct passes {
    work_on *first, *second;
};

extern const struct passes PASSES_WITH_AVX2;
