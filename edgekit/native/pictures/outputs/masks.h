// From a segmenter's output to the class of each pixel.
#pragma once

#include "classes.h"

enum { MOST_MASK_CLASSES = 1 << 16 };

static inline uint32_t mask_bytes_of(const struct classes *classes) {
    return classes->count <= 256 ? 1 : 2;
}

// Stretches the best classes of a finite output to a size, and writes them unless `mask` is NULL.
// Returns the predictions of the classes that occur, each with its share of the pixels.
json *draw_mask(scope *s, const struct classes *classes, const edgekit_tensor *output,
                struct size size, uint8_t *mask);
