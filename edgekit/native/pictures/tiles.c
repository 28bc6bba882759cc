#include "tiles.h"

#include "bundle/bundle.h"
#include "resizing.h"

enum { MOST_TILE_SIDE = 8192, MOST_TILES = 8, KEY_DIGITS = 15 };

struct size {
    uint32_t width, height;
};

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
static struct size first_size(const edgekit_picture *picture, uint32_t longer) {
    bool is_wide = picture->width >= picture->height;
    uint32_t shorter =
        shorter_side((struct size){picture->width, picture->height}, is_wide, longer);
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
    bool is_wide = picture->width >= picture->height;
    uint32_t shorter = shorter_side(first_size(picture, side * tiles), is_wide, side * tiles);
    // An odd side was rounded up to an even one, which must not add a tile.
    uint32_t fewer = MIN(MAX(divided_up(shorter, side), 1), tiles);
    if ((uint64_t)tiles * fewer * side * side > MOST_PIXELS) {
        refuse(s,
               "%u x %u tiles of this model are over the limit of %s pixels. Pass fewer `tiles=`.",
               tiles, fewer, with_commas(s, MOST_PIXELS));
    }
    return is_wide ? (struct grid){fewer, tiles} : (struct grid){tiles, fewer};
}

static struct tile tile_of(scope *s, struct image image) {
    const uint8_t *pixels = packed(s, image);
    struct digest digest = sha256(pixels, (size_t)image.width * image.height * CHANNELS);
    int64_t number = 0;
    for (const char *digit = digest.hex; digit < digest.hex + KEY_DIGITS; digit++) {
        number = number * 16 + (*digit <= '9' ? *digit - '0' : *digit - 'a' + 10);
    }
    return (struct tile){-1 - number, pixels};
}

static void clear_scratch(void *arena) {
    clear_arena(arena);
}

void cut_into_tiles(scope *s, const json *tiling, const edgekit_picture *picture, struct grid grid,
                    struct tile *tiles) {
    scope *scratch = IN_ARENA(s, NEW(s, struct arena));
    defer(s, clear_scratch, scratch->arena);
    const struct filter *filter = filter_in(s, tiling);
    uint32_t side = side_of(s, tiling);
    struct size size = first_size(picture, side * MAX(grid.rows, grid.columns));
    struct image image = image_of(scratch, picture);
    image = resized(scratch, image, size.width, size.height, filter);
    image = resized(scratch, image, side * grid.columns, side * grid.rows, filter);
    for (uint32_t top = 0; top < image.height; top += side) {
        for (uint32_t left = 0; left < image.width; left += side) {
            *tiles++ = tile_of(s, cropped(image, left, top, side, side));
        }
    }
    if (tile_count(grid) > 1) {
        *tiles = tile_of(s, resized(scratch, image, side, side, filter));
    }
    clear_arena(scratch->arena);
}

const float *tile_floats(scope *s, const json *tiling, const struct tile *tile, size_t *count) {
    uint32_t side = side_of(s, tiling);
    struct image image = {tile->pixels, side, side, (size_t)side * CHANNELS};
    return normalized(s, image, tiling, count);
}
