// How the levels of pixels become a model's values, and how a tensor holds them.
#pragma once

#include "resampling/resampling.h"

struct levels {
    // There are three channels, or one for grey.
    uint32_t channels;
    bool is_bgr, is_planar;
    // These are in the order of the tensor's channels.
    float mean[CHANNELS], std[CHANNELS];
    // For red, green and blue, the value of each level.
    float values[CHANNELS][256];
};

// Reads a manifest's record. A model that `takes_bytes` gets the levels as they are.
const struct levels *levels_in(scope *s, const json *record, bool takes_bytes);

// Returns the tensor's channel for red, green or blue, which are 0, 1 and 2.
static inline size_t channel_of(const struct levels *levels, size_t colour) {
    return levels->channels == 1 ? 0 : levels->is_bgr ? 2 - colour : colour;
}

// These two describe a batch of one picture.
edgekit_tensor picture_tensor(const struct levels *levels, const float *floats, struct size size);
struct canvas tensor_canvas(const struct levels *levels, float *floats, struct size size);

static inline size_t count_of(const edgekit_tensor *tensor) {
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        count *= tensor->shape[axis];
    }
    return count;
}
