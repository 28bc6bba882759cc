// Running a model of one size on a picture of any size, in tiles that overlap. Nothing but the
// picture and its result is larger than a tile.
#pragma once

#include "pictures/inputs.h"

// The manifest's `picture_output`, and the record that it goes with.
struct picture_output {
    const struct recipe *recipe;
    const struct levels *levels;
    const struct filter *filter;
    uint32_t scale, margin, blend;
};

struct picture_output picture_output_in(scope *s, const json *record, const struct recipe *recipe);

struct mosaic {
    const struct picture_output *output;
    struct workers workers;
    const edgekit_picture *picture;
    bool is_transparent;
    // The result, which is RGB, RGBA or BGRA with no gaps.
    uint8_t *pixels;
    edgekit_pixels format;
    struct size tile;
    // The tiles that have been pasted, row by row.
    size_t done;
};

// Returns the size of the result for a checked picture, or refuses one that is too large.
struct size result_size(scope *s, const struct picture_output *output,
                        const edgekit_picture *picture);
bool has_more_tiles(const struct mosaic *mosaic);
// Writes the model's input for the next tile.
void fill_tile(scope *s, const struct mosaic *mosaic, float *floats);
// Says whether a tensor has the shape of a tile's result.
bool fits_tile(const struct mosaic *mosaic, const edgekit_tensor *made);
// Takes the model's finite output for that tile, which must fit.
void paste_tile(scope *s, struct mosaic *mosaic, const edgekit_tensor *made);
// Gives the result the picture's alpha, and its colours if the model knows only brightness.
void finish_mosaic(scope *s, const struct mosaic *mosaic);
