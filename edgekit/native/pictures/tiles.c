#include "tiles.h"

#include "bundle/bundle.h"
#include "levels.h"
#include "platform/platform.h"
#include "resampling/resizing.h"

enum { MOST_TILE_SIDE = 8192, MOST_TILES = 8, KEY_DIGITS = 15 };

static uint32_t side_of(scope *s, const json *tiling) {
    return whole_in(s, tiling, "tile_size", 1, MOST_TILE_SIDE);
}

static uint32_t divided_up(uint32_t number, uint32_t by) {
    return (number + by - 1) / by;
}

// Returns the shorter side that goes with a longer one. The reference's order of rounding decides
// some sizes.
static uint32_t shorter_side(struct size of, bool is_wide, uint32_t longer) {
    double ratio = (double)of.width / of.height;
    return (uint32_t)(is_wide ? longer / ratio : longer * ratio);
}

// A picture is scaled twice: to this size, which keeps its proportions, and then to whole tiles.
static struct size first_size(struct size picture, uint32_t longer) {
    bool is_wide = picture.width >= picture.height;
    uint32_t shorter = shorter_side(picture, is_wide, longer);
    shorter = MAX(shorter + shorter % 2, 1);
    return is_wide ? (struct size){longer, shorter} : (struct size){shorter, longer};
}

struct grid grid_of(scope *s, const json *tiling, const edgekit_picture *picture, uint32_t tiles) {
    check_picture(s, picture);
    uint32_t side = side_of(s, tiling);
    if (!tiles) {
        uint32_t usual = whole_in(s, tiling, "tiles", 1, MOST_TILES);
        tiles = MIN(usual, divided_up(MAX(picture->width, picture->height), side));
    }
    struct size size = upright_size(picture);
    bool is_wide = size.width >= size.height;
    uint32_t shorter = shorter_side(first_size(size, side * tiles), is_wide, side * tiles);
    // An odd side was rounded up to an even one, which must not add a tile.
    uint32_t fewer = MIN(MAX(divided_up(shorter, side), 1), tiles);
    if ((uint64_t)tiles * fewer * side * side > MOST_PIXELS) {
        refuse(s,
               "%u x %u tiles of this model are over the limit of %s pixels. Pass fewer `tiles=`.",
               tiles, fewer, with_commas(s, MOST_PIXELS));
    }
    return is_wide ? (struct grid){fewer, tiles} : (struct grid){tiles, fewer};
}

// Copies the square that starts at a pixel of an RGB picture.
static struct tile tile_of(scope *s, edgekit_picture picture, size_t left, size_t top,
                           size_t side) {
    size_t row_bytes = side * CHANNELS;
    uint8_t *pixels = allocate(s, side, row_bytes);
    for (size_t row = 0; row < side; row++) {
        const uint8_t *from = picture.pixels + (top + row) * stride_of(&picture) + left * CHANNELS;
        memcpy(pixels + row * row_bytes, from, row_bytes);
    }
    struct digest digest = sha256(pixels, side * row_bytes);
    int64_t number = 0;
    for (const char *digit = digest.hex; digit < digest.hex + KEY_DIGITS; digit++) {
        number = number * 16 + (*digit <= '9' ? *digit - '0' : *digit - 'a' + 10);
    }
    return (struct tile){-1 - number, pixels};
}

static struct workers lone_worker(void) {
    return (struct workers){.has_avx2 = cpu_features() & HAS_AVX2};
}

static edgekit_picture scaled(scope *s, const json *tiling, edgekit_picture picture,
                              struct size to) {
    return resized(s, lone_worker(), &picture, filter_in(s, tiling), to, whole_of(to));
}

void cut_into_tiles(scope *s, const json *tiling, const edgekit_picture *picture, struct grid grid,
                    struct tile *tiles) {
    scope *scratch = IN_ARENA(s, inner_arena(s));
    uint32_t side = side_of(s, tiling);
    struct size size = first_size(upright_size(picture), side * MAX(grid.rows, grid.columns));
    edgekit_picture whole = scaled(scratch, tiling, *picture, size);
    whole = scaled(scratch, tiling, whole, (struct size){side * grid.columns, side * grid.rows});
    for (uint32_t top = 0; top < whole.height; top += side) {
        for (uint32_t left = 0; left < whole.width; left += side) {
            *tiles++ = tile_of(s, whole, left, top, side);
        }
    }
    if (tile_count(grid) > 1) {
        *tiles = tile_of(s, scaled(scratch, tiling, whole, (struct size){side, side}), 0, 0, side);
    }
    clear_arena(scratch->arena);
}

const float *tile_floats(scope *s, const json *tiling, const struct tile *tile, size_t *count) {
    struct size size = {side_of(s, tiling), side_of(s, tiling)};
    const struct levels *levels = levels_in(s, tiling, false);
    *count = (size_t)size.width * size.height * levels->channels;
    float *floats = NEW_ARRAY(s, float, *count);
    edgekit_picture picture = rgb_picture(tile->pixels, size);
    struct scaling copying = scaling_to(s, NEAREST, size, size, whole_of(size));
    resample(plan_resampling(s, lone_worker(), &picture, copying), &picture,
             tensor_canvas(levels, floats, size));
    return floats;
}
