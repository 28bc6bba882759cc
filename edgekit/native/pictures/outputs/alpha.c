#include "alpha.h"

#include "pictures/resampling/resizing.h"

// How far the visible colours are spread, in pixels. A model feels little from further away.
enum { SPREAD = 16 };

bool is_transparent(const edgekit_picture *picture) {
    uint8_t all = 255;
    for (size_t y = 0; pixel_bytes(picture->format) > CHANNELS && y < picture->height; y++) {
        const uint8_t *row = picture->pixels + y * stride_of(picture);
        for (size_t x = 0; x < picture->width; x++) {
            all &= row[x * (CHANNELS + 1) + CHANNELS];
        }
    }
    return all != 255;
}

// Returns the pixels that can spread into a side's reach, and makes its taps count from the first.
static struct stretch surroundings(struct side side, uint32_t length) {
    struct stretch reach = reach_of(side);
    uint32_t first = reach.first - MIN(reach.first, SPREAD);
    for (size_t n = 0; n < side.count; n++) {
        side.taps[n].first -= first;
    }
    return (struct stretch){first, MIN(reach.end + SPREAD, length)};
}

static const uint8_t *upright_pixel(const edgekit_picture *picture, size_t x, size_t y) {
    struct size size = upright_size(picture);
    x = reverses_across(picture) ? size.width - 1 - x : x;
    y = reverses_down(picture) ? size.height - 1 - y : y;
    bool turns = is_sideways(picture);
    return picture->pixels + (turns ? x : y) * stride_of(picture) +
           (turns ? y : x) * (CHANNELS + 1);
}

struct spreading {
    struct size size;
    uint8_t *colours;
    bool *is_known;
};

// Moves known colours by one pixel, which is to the right or downwards unless `is_backwards`. It
// starts at the far end, so that none moves twice. Returns whether any has moved.
static bool spread_once(struct spreading part, bool is_vertical, bool is_backwards) {
    size_t width = part.size.width;
    size_t area = width * part.size.height;
    size_t step = is_vertical ? width : 1;
    bool has_moved = false;
    for (size_t n = 0; n + step < area; n++) {
        size_t to = is_backwards ? n : area - 1 - n;
        size_t from = is_backwards ? to + step : to - step;
        if (!part.is_known[to] && part.is_known[from] && (is_vertical || MAX(from, to) % width)) {
            memcpy(part.colours + to * CHANNELS, part.colours + from * CHANNELS, CHANNELS);
            part.is_known[to] = has_moved = true;
        }
    }
    return has_moved;
}

edgekit_picture without_alpha(scope *s, const edgekit_picture *picture, struct scaling *scaling) {
    struct window window = {surroundings(scaling->across, upright_size(picture).width),
                            surroundings(scaling->down, upright_size(picture).height)};
    struct size size = size_of(window);
    size_t area = (size_t)size.width * size.height;
    struct spreading part = {size, allocate(s, area, CHANNELS), NEW_ARRAY(s, bool, area)};
    for (size_t n = 0; n < area; n++) {
        const uint8_t *pixel = upright_pixel(picture, window.across.first + n % size.width,
                                             window.down.first + n / size.width);
        part.is_known[n] = pixel[CHANNELS];
        for (size_t colour = 0; colour < CHANNELS; colour++) {
            uint8_t level = pixel[picture->format == EDGEKIT_BGRA ? 2 - colour : colour];
            part.colours[n * CHANNELS + colour] = part.is_known[n] ? level : 255;
        }
    }
    bool has_moved = true;
    for (size_t round = 0; round < SPREAD && has_moved; round++) {
        has_moved = false;
        for (size_t way = 0; way < 4; way++) {
            has_moved |= spread_once(part, way < 2, way % 2);
        }
    }
    return rgb_picture(part.colours, size);
}
