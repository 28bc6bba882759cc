// The filters that scale a picture, as weights in fixed point. They give Pillow's pixels.
#pragma once

#include "base/json.h"

enum { WEIGHT_BITS = 22 };

struct filter;

// Returns the filter that a manifest's record names.
const struct filter *filter_in(scope *s, const json *record);
extern const struct filter *const NEAREST, *const BICUBIC;
// The bilinear filter of OpenCV and PyTorch, which does not smooth when it shrinks. They round only
// once, so its taps come within a level of their pixels, and `interpolated` gives exactly those.
extern const struct filter *const LINEAR;

// A new pixel mixes `count` old ones in a line, from `first` on.
struct taps {
    uint32_t first, count;
    // The weights add up to about 1 << WEIGHT_BITS.
    const int32_t *weights;
};

// The taps of some new pixels in a line.
struct side {
    struct taps *taps;
    uint32_t count;
};

// The pixels from `first` to before `end`.
struct stretch {
    uint32_t first, end;
};

// Returns the taps that copy one pixel.
struct taps copying_taps(uint32_t place);
// Returns the taps of the wanted pixels of a line that is scaled from one length to another.
struct side scaled_side(scope *s, const struct filter *filter, uint32_t from, uint32_t to,
                        struct stretch wanted);
// Returns the old pixels that a side's taps reach.
struct stretch reach_of(struct side side);
