// Cutting a picture into tiles, as Idefics3 and SmolVLM do. `tiling` is the manifest's record.
#pragma once

#include "base/json.h"

// A piece of a picture, whose embeddings take the place of a run of tokens.
struct tile {
    // The key is negative, and only equal tiles have equal keys.
    int64_t key;
    // RGB, row after row.
    const uint8_t *pixels;
};

struct grid {
    uint32_t rows, columns;
};

// Checks a picture, and reads none of its pixels. `tiles` is the number along its longer side. With
// 0, that is as many as cover its pixels, up to the bundle's number.
struct grid grid_of(scope *s, const json *tiling, const edgekit_picture *picture, uint32_t tiles);

// A grid of several tiles is followed by one more, which is the whole picture.
static inline size_t tile_count(struct grid grid) {
    size_t cells = (size_t)grid.rows * grid.columns;
    return cells + (cells > 1);
}

// Fills in `tile_count(grid)` tiles, row by row. `grid` must be the picture's own. This is slow, so
// a phase should call it after its last question.
void cut_into_tiles(scope *s, const json *tiling, const edgekit_picture *picture, struct grid grid,
                    struct tile *tiles);
// Returns the encoder's input for a tile, and its length.
const float *tile_floats(scope *s, const json *tiling, const struct tile *tile, size_t *count);
