// Scaling a checked picture, which is made upright first.
#pragma once

#include "resampling.h"

// A rectangle of a picture.
struct window {
    struct stretch across, down;
};

static inline struct window whole_of(struct size size) {
    return (struct window){{0, size.width}, {0, size.height}};
}

static inline struct size size_of(struct window window) {
    return (struct size){window.across.end - window.across.first,
                         window.down.end - window.down.first};
}

// Returns the scaling that gives a window of what Pillow 13 gives.
struct scaling scaling_to(scope *s, const struct filter *filter, struct size from, struct size to,
                          struct window window);
// Returns a window of the scaled picture, as RGB with no gaps.
edgekit_picture resized(scope *s, struct workers workers, const edgekit_picture *picture,
                        const struct filter *filter, struct size to, struct window window);
