// Pictures as the runtime holds them, and the way from a caller's pixels to a model's input.
#pragma once

#include "base/json.h"

enum { CHANNELS = 3, MOST_PIXELS = 256000000, MOST_SIDE = 1 << 20 };

// A view of RGB pixels with one byte for each channel. Neither side is 0.
struct image {
    const uint8_t *pixels;
    uint32_t width, height;
    size_t stride_bytes;
};

// Refuses a picture that is empty, too large, of an unknown format, or longer than its buffer.
void check_picture(scope *s, const edgekit_picture *picture);
// Checks a picture. RGB is not copied, and other formats are laid on white.
struct image image_of(scope *s, const edgekit_picture *picture);

// Returns a view of a rectangle, which must lie inside the image.
struct image cropped(struct image image, uint32_t left, uint32_t top, uint32_t width,
                     uint32_t height);
// Returns a copy of the pixels with no gap between rows.
uint8_t *packed(scope *s, struct image image);
// Returns a model's input. `record` is a manifest's, with its mean, std, channels and layout.
float *normalized(scope *s, struct image image, const json *record, size_t *count);
