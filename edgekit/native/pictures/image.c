#include "image.h"

#include "bundle/bundle.h"

static size_t pixel_bytes(const edgekit_picture *picture) {
    return picture->format == EDGEKIT_RGB ? CHANNELS : CHANNELS + 1;
}

static size_t stride_of(const edgekit_picture *picture) {
    return picture->stride ? picture->stride : picture->width * pixel_bytes(picture);
}

void check_picture(scope *s, const edgekit_picture *picture) {
    uint32_t width = picture->width;
    uint32_t height = picture->height;
    if ((uint32_t)picture->format > EDGEKIT_BGRA) {
        refuse(s, "A picture has the unknown format %u.", (uint32_t)picture->format);
    }
    if (!picture->pixels || !width || !height) {
        refuse(s, "A picture of %u x %u has no pixels.", width, height);
    }
    if (MAX(width, height) > MOST_SIDE || (uint64_t)width * height > MOST_PIXELS) {
        refuse(s, "A picture of %u x %u is over the limit of %s pixels, or of %s on one side.",
               width, height, with_commas(s, MOST_PIXELS), with_commas(s, MOST_SIDE));
    }
    size_t row_bytes = width * pixel_bytes(picture);
    if (stride_of(picture) < row_bytes) {
        refuse(s, "A picture's stride is %u bytes, and each of its rows takes %zu.",
               picture->stride, row_bytes);
    }
    // A camera's last row may end without its gap.
    uint64_t needed_bytes = (uint64_t)stride_of(picture) * (height - 1) + row_bytes;
    if (picture->size_bytes < needed_bytes) {
        refuse(s, "A picture of %u x %u needs %s bytes, and its buffer has %s.", width, height,
               with_commas(s, needed_bytes), with_commas(s, picture->size_bytes));
    }
}

static uint8_t on_white(uint32_t level, uint32_t alpha) {
    return (uint8_t)((level * alpha + 255 * (255 - alpha) + 127) / 255);
}

struct image image_of(scope *s, const edgekit_picture *picture) {
    check_picture(s, picture);
    uint32_t width = picture->width;
    if (picture->format == EDGEKIT_RGB) {
        return (struct image){picture->pixels, width, picture->height, stride_of(picture)};
    }
    uint8_t *to = allocate(s, picture->height, (size_t)width * CHANNELS);
    struct image image = {to, width, picture->height, (size_t)width * CHANNELS};
    size_t red = picture->format == EDGEKIT_RGBA ? 0 : 2;
    for (size_t row = 0; row < image.height; row++) {
        const uint8_t *from = picture->pixels + row * stride_of(picture);
        for (size_t column = 0; column < width; column++, from += CHANNELS + 1, to += CHANNELS) {
            uint8_t alpha = from[CHANNELS];
            to[0] = alpha == 255 ? from[red] : on_white(from[red], alpha);
            to[1] = alpha == 255 ? from[1] : on_white(from[1], alpha);
            to[2] = alpha == 255 ? from[2 - red] : on_white(from[2 - red], alpha);
        }
    }
    return image;
}

struct image cropped(struct image image, uint32_t left, uint32_t top, uint32_t width,
                     uint32_t height) {
    const uint8_t *corner = image.pixels + top * image.stride_bytes + (size_t)left * CHANNELS;
    return (struct image){corner, width, height, image.stride_bytes};
}

uint8_t *packed(scope *s, struct image image) {
    size_t row_bytes = (size_t)image.width * CHANNELS;
    uint8_t *pixels = allocate(s, image.height, row_bytes);
    for (size_t row = 0; row < image.height; row++) {
        memcpy(pixels + row * row_bytes, image.pixels + row * image.stride_bytes, row_bytes);
    }
    return pixels;
}

// Returns a key's value, which is one of the choices. The first of them is the default.
static const char *choice_in(scope *s, const json *record, const char *key,
                             const char *const *choices, size_t count) {
    const char *choice = json_get(record, key) ? text_in(s, record, key) : choices[0];
    if (!is_among(choice, choices, count)) {
        lacks_key(s, key);
    }
    return choice;
}

// Gives a channel's value for each level, rounded at each step as NumPy's float32 is.
static void fill_values(scope *s, const json *record, size_t channel, float values[256]) {
    const json *mean = json_at(json_get(record, "mean"), channel);
    float spread = (float)json_double(json_at(json_get(record, "std"), channel), 0);
    if (!json_is(mean, JSON_NUMBER) || spread <= 0) {
        lacks_key(s, "mean and std");
    }
    float centre = (float)json_double(mean, 0);
    for (size_t level = 0; level < 256; level++) {
        values[level] = ((float)level / 255 - centre) / spread;
    }
}

// These are the weights of ITU-R 601, in 16 bits.
static uint8_t grey_of(const uint8_t *rgb) {
    return (uint8_t)((rgb[0] * 19595U + rgb[1] * 38470U + rgb[2] * 7471U + 32768U) >> 16);
}

float *normalized(scope *s, struct image image, const json *record, size_t *count) {
    static const char *const ORDERS[] = {"rgb", "bgr", "grey"};
    static const char *const LAYOUTS[] = {"nchw", "nhwc"};
    const char *order = choice_in(s, record, "channels", ORDERS, COUNT_OF(ORDERS));
    bool is_planar = equal(choice_in(s, record, "layout", LAYOUTS, COUNT_OF(LAYOUTS)), "nchw");
    bool is_grey = equal(order, "grey");
    size_t channels = is_grey ? 1 : CHANNELS;
    size_t area = (size_t)image.width * image.height;
    float *input = NEW_ARRAY(s, float, *count = channels * area);
    for (size_t channel = 0; channel < channels; channel++) {
        float values[256];
        fill_values(s, record, channel, values);
        size_t source = equal(order, "bgr") ? 2 - channel : channel;
        size_t at = is_planar ? channel * area : channel;
        for (size_t row = 0; row < image.height; row++) {
            const uint8_t *pixel = image.pixels + row * image.stride_bytes;
            for (size_t column = 0; column < image.width; column++, pixel += CHANNELS) {
                input[at] = values[is_grey ? grey_of(pixel) : pixel[source]];
                at += is_planar ? 1 : channels;
            }
        }
    }
    return input;
}
