#include "resizing.h"

struct scaling scaling_to(scope *s, const struct filter *filter, struct size from, struct size to,
                          struct window window) {
    int64_t lost_rows = (int64_t)from.height - to.height;
    return (struct scaling){
        .across = scaled_side(s, filter, from.width, to.width, window.across),
        .down = scaled_side(s, filter, from.height, to.height, window.down),
        .is_height_first = lost_rows > 0 && lost_rows > 2 * ((int64_t)from.width - to.width),
    };
}

static edgekit_picture resampled(scope *s, struct workers workers, const edgekit_picture *picture,
                                 struct scaling scaling) {
    struct size size = {scaling.across.count, scaling.down.count};
    uint8_t *pixels = allocate(s, size.height, (size_t)size.width * CHANNELS);
    resample(plan_resampling(s, workers, picture, scaling), picture,
             rgb_canvas(pixels, size.width));
    return rgb_picture(pixels, size);
}

// The two old pixels beside a new one, and the share of the second.
struct neighbours {
    size_t before, after;
    float share;
};

static struct neighbours neighbours_of(uint32_t place, uint32_t from, uint32_t to) {
    double centre = MIN(MAX((place + 0.5) * from / to - 0.5, 0), from - 1);
    uint32_t before = (uint32_t)centre;
    return (struct neighbours){before, MIN(before + 1, from - 1), (float)(centre - before)};
}

// Applies the filter LINEAR to upright RGB, in floats and down the columns first.
static edgekit_picture interpolated(scope *s, const edgekit_picture *picture, struct size to,
                                    struct window window) {
    struct size size = size_of(window);
    uint8_t *pixels = allocate(s, size.height, (size_t)size.width * CHANNELS);
    struct neighbours *columns = NEW_ARRAY(s, struct neighbours, size.width);
    for (uint32_t x = 0; x < size.width; x++) {
        columns[x] = neighbours_of(window.across.first + x, picture->width, to.width);
    }
    size_t row_count = (size_t)picture->width * CHANNELS;
    float *mixed = NEW_ARRAY(s, float, row_count);
    uint8_t *level = pixels;
    for (uint32_t y = window.down.first; y < window.down.end; y++) {
        struct neighbours rows = neighbours_of(y, picture->height, to.height);
        const uint8_t *above = picture->pixels + rows.before * stride_of(picture);
        const uint8_t *below = picture->pixels + rows.after * stride_of(picture);
        for (size_t n = 0; n < row_count; n++) {
            mixed[n] = (float)above[n] * (1 - rows.share) + (float)below[n] * rows.share;
        }
        for (size_t x = 0; x < size.width; x++) {
            struct neighbours at = columns[x];
            for (size_t n = 0; n < CHANNELS; n++) {
                float left = mixed[at.before * CHANNELS + n] * (1 - at.share);
                // NOLINTNEXTLINE(bugprone-incorrect-roundings): no level is negative.
                *level++ = (uint8_t)(left + mixed[at.after * CHANNELS + n] * at.share + 0.5F);
            }
        }
    }
    return rgb_picture(pixels, size);
}

edgekit_picture resized(scope *s, struct workers workers, const edgekit_picture *picture,
                        const struct filter *filter, struct size to, struct window window) {
    struct size from = upright_size(picture);
    if (filter != LINEAR) {
        return resampled(s, workers, picture, scaling_to(s, filter, from, to, window));
    }
    edgekit_picture upright = *picture;
    if (picture->format != EDGEKIT_RGB || picture->rotation) {
        upright = resampled(s, workers, picture, scaling_to(s, filter, from, from, whole_of(from)));
    }
    return interpolated(s, &upright, to, window);
}
