// The filters that scale a picture, as weights in fixed point. They give Pillow's pixels.
#pragma once

#include "base/json.h"

enum { WEIGHT_BITS = 22 };

struct filter;

// Returns the filter that a manifest's record names.
const struct filter *filter_in(scope *s, const json *record);

// A new pixel mixes `count` old ones in a line, from `first` on.
struct taps {
    uint32_t first, count;
    // The weights add up to about 1 << WEIGHT_BITS.
    const int32_t *weights;
};

// Returns the taps of each pixel of a line that is scaled from one length to another.
const struct taps *taps_of(scope *s, const struct filter *filter, uint32_t from, uint32_t to);
