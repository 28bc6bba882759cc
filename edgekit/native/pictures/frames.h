// A caller's picture or camera frame: checking it, and finding its pixels.
#pragma once

#include "base/json.h"

enum { CHANNELS = 3, MOST_PIXELS = 256000000, MOST_SIDE = 1 << 20 };

struct size {
    uint32_t width, height;
};

// Refuses a picture that is empty, too large, of an unknown format, or longer than its buffers.
void check_picture(scope *s, const edgekit_picture *picture);
// Refuses a size that a checked picture could not have.
void check_picture_size(scope *s, struct size size);

static inline bool is_yuv(const edgekit_picture *picture) {
    return picture->format >= EDGEKIT_NV21;
}

// In YUV, this and the stride are those of Y.
static inline size_t pixel_bytes(edgekit_pixels format) {
    return format >= EDGEKIT_NV21 ? 1 : format == EDGEKIT_RGB ? CHANNELS : CHANNELS + 1;
}

static inline size_t stride_of(const edgekit_picture *picture) {
    return picture->stride ? picture->stride : picture->width * pixel_bytes(picture->format);
}

static inline bool is_sideways(const edgekit_picture *picture) {
    return picture->rotation % 180;
}

static inline struct size upright_size(const edgekit_picture *picture) {
    return is_sideways(picture) ? (struct size){picture->height, picture->width}
                                : (struct size){picture->width, picture->height};
}

// These say whether the upright picture's x, or its y, runs against the order of storage.
static inline bool reverses_across(const edgekit_picture *picture) {
    return picture->rotation == 90 || picture->rotation == 180;
}

static inline bool reverses_down(const edgekit_picture *picture) {
    return picture->rotation >= 180;
}

// Returns where the U and V of a checked frame lie, whatever its layout is.
edgekit_chroma chroma_of(const edgekit_picture *picture);
// Returns a text that only equal pictures share.
const char *picture_identity(scope *s, const edgekit_picture *picture);

// Describes RGB pixels with no gaps.
static inline edgekit_picture rgb_picture(const uint8_t *pixels, struct size size) {
    return (edgekit_picture){
        .pixels = pixels,
        .size_bytes = (uint64_t)size.width * size.height * CHANNELS,
        .width = size.width,
        .height = size.height,
    };
}

// These are the weights of ITU-R 601, in 16 bits.
static inline uint8_t grey_of(uint32_t red, uint32_t green, uint32_t blue) {
    return (uint8_t)((red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16);
}
