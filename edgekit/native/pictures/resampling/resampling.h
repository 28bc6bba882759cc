// The one way from a caller's pixels to others. It converts colours, lays what is transparent on
// white, turns, crops, scales and normalises, and reads only the pixels that the taps reach.
//
// All arithmetic is in integers, so every CPU gives the same bits, whatever the threads. RGB gets
// Pillow's weights. YUV gets weights of 14 bits, which take half the products.
#pragma once

#include "filters.h"
#include "pictures/frames.h"

struct workers {
    // NULL leaves the work to the caller's thread.
    struct pool *pool;
    bool has_avx2;
};

// Where new pixels go: into bytes as they are, or else into floats through a table.
struct canvas {
    uint8_t *bytes;
    float *floats;
    // For red, green and blue: the float of each level, and the place of the first pixel's.
    const float (*values)[256];
    size_t starts[CHANNELS];
    // The elements from one pixel to the next, and from one row to the next.
    size_t across, down;
    // A pixel's brightness goes where its red would, and nothing else is written.
    bool is_grey;
};

// What to make of the upright picture.
struct scaling {
    struct side across, down;
    // Each direction rounds to bytes, so their order shows in the pixels.
    bool is_height_first;
    // The picture's alpha takes the place of all three colours.
    bool takes_alpha;
};

// A plan serves any checked picture of the same size, format and rotation, one at a time.
struct resampling *plan_resampling(scope *s, struct workers workers, const edgekit_picture *picture,
                                   struct scaling scaling);
void resample(const struct resampling *plan, const edgekit_picture *picture, struct canvas canvas);

// Describes RGB pixels with no gaps.
static inline struct canvas rgb_canvas(uint8_t *pixels, uint32_t width) {
    return (struct canvas){
        .bytes = pixels, .starts = {0, 1, 2}, .across = CHANNELS, .down = (size_t)width * CHANNELS};
}
