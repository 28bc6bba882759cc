// Scaling a picture.
#pragma once

#include "filters.h"
#include "image.h"

// Returns the pixels that Pillow 13 gives, on every CPU. An image that has the size is not copied.
struct image resized(scope *s, struct image image, uint32_t width, uint32_t height,
                     const struct filter *filter);
