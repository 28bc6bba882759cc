#include "mosaic.h"

#include "alpha.h"
#include "bundle/bundle.h"

enum { MOST_SCALE = 8, FINISHED_SIDE = 512 };

struct picture_output picture_output_in(scope *s, const json *record, const struct recipe *recipe) {
    uint32_t shorter = MIN(recipe->size.width, recipe->size.height);
    struct picture_output output = {
        .recipe = recipe,
        .levels = levels_in(s, record, false),
        .filter = filter_in(s, record),
        .scale = whole_in(s, record, "scale", 1, MOST_SCALE),
        .margin = whole_in(s, record, "margin", 0, shorter),
        .blend = whole_in(s, record, "blend", 0, shorter),
    };
    if (4 * (2 * output.margin + output.blend) > 3 * shorter) {
        lacks_key(s, "margin and blend");
    }
    return output;
}

struct size result_size(scope *s, const struct picture_output *output,
                        const edgekit_picture *picture) {
    struct size size = upright_size(picture);
    size = (struct size){size.width * output->scale, size.height * output->scale};
    if ((uint64_t)size.width * size.height > MOST_PIXELS) {
        refuse(s, "The result would be %u x %u, and the limit is %s pixels.", size.width,
               size.height, with_commas(s, MOST_PIXELS));
    }
    return size;
}

// Where a tile lies along one side. It gives the picture's pixels from `first` to before `end`, and
// fades in over the first `blend` of them.
struct span {
    int64_t start;
    uint32_t first, end, blend;
};

static uint32_t step_of(const struct picture_output *output, uint32_t tile) {
    return tile - 2 * output->margin - output->blend;
}

static uint32_t span_count(const struct picture_output *output, uint32_t length, uint32_t tile) {
    if (length <= tile) {
        return length == tile ? 1 : 2;
    }
    return 2 + (length - tile - 1) / step_of(output, tile);
}

// The first tile begins at the side's edge, and the last ends at the other. So the model sees the
// picture's edges where it would see them in the whole picture. That takes two tiles for a side
// that is shorter than one, and each gives the half at its edge.
static struct span span_of(const struct picture_output *output, uint32_t length, uint32_t tile,
                           uint32_t number) {
    if (length == tile) {
        return (struct span){0, 0, length, 0};
    }
    if (length < tile) {
        uint32_t blend = MIN(output->blend, length / 2);
        uint32_t middle = (length - blend) / 2;
        return number ? (struct span){(int64_t)length - tile, middle, length, blend}
                      : (struct span){0, 0, middle + blend, 0};
    }
    uint32_t start = MIN(number * step_of(output, tile), length - tile);
    uint32_t end = start + tile == length ? length : start + tile - output->margin;
    return number ? (struct span){start, start + output->margin, end, output->blend}
                  : (struct span){0, 0, end, 0};
}

bool has_more_tiles(const struct mosaic *mosaic) {
    struct size size = upright_size(mosaic->picture);
    return mosaic->done < (size_t)span_count(mosaic->output, size.width, mosaic->tile.width) *
                              span_count(mosaic->output, size.height, mosaic->tile.height);
}

struct spans {
    struct span across, down;
};

static struct spans next_spans(const struct mosaic *mosaic) {
    const struct picture_output *output = mosaic->output;
    struct size size = upright_size(mosaic->picture);
    size_t columns = span_count(output, size.width, mosaic->tile.width);
    return (struct spans){
        span_of(output, size.width, mosaic->tile.width, (uint32_t)(mosaic->done % columns)),
        span_of(output, size.height, mosaic->tile.height, (uint32_t)(mosaic->done / columns)),
    };
}

// Beyond its edges, the picture goes on as its mirror image.
static struct side mirrored_side(scope *s, int64_t start, uint32_t count, int64_t length) {
    struct side side = {NEW_ARRAY(s, struct taps, count), count};
    for (uint32_t n = 0; n < count; n++) {
        int64_t place = ((start + n) % (2 * length) + 2 * length) % (2 * length);
        side.taps[n] = copying_taps((uint32_t)MIN(place, 2 * length - 1 - place));
    }
    return side;
}

static void draw(scope *s, const struct mosaic *mosaic, struct scaling scaling,
                 struct canvas canvas) {
    edgekit_picture source = *mosaic->picture;
    if (mosaic->is_transparent && !scaling.takes_alpha) {
        source = without_alpha(s, mosaic->picture, &scaling);
    }
    resample(plan_resampling(s, mosaic->workers, &source, scaling), &source, canvas);
}

void fill_tile(scope *s, const struct mosaic *mosaic, float *floats) {
    struct size size = upright_size(mosaic->picture);
    struct spans spans = next_spans(mosaic);
    struct scaling scaling = {
        .across = mirrored_side(s, spans.across.start, mosaic->tile.width, size.width),
        .down = mirrored_side(s, spans.down.start, mosaic->tile.height, size.height),
    };
    draw(s, mosaic, scaling, tensor_canvas(mosaic->output->recipe->levels, floats, mosaic->tile));
}

static struct size made_size(const struct mosaic *mosaic) {
    uint32_t scale = mosaic->output->scale;
    return (struct size){scale * mosaic->tile.width, scale * mosaic->tile.height};
}

bool fits_tile(const struct mosaic *mosaic, const edgekit_tensor *made) {
    edgekit_tensor wanted = picture_tensor(mosaic->output->levels, NULL, made_size(mosaic));
    return made->rank == wanted.rank &&
           !memcmp(made->shape, wanted.shape, wanted.rank * sizeof *wanted.shape);
}

// Describes the result from one of its pixels on.
static struct canvas result_canvas(const struct mosaic *mosaic, size_t x, size_t y) {
    size_t red = mosaic->format == EDGEKIT_BGRA ? 2 : 0;
    struct canvas canvas = {.starts = {red, 1, 2 - red}, .across = pixel_bytes(mosaic->format)};
    canvas.down = canvas.across * mosaic->output->scale * upright_size(mosaic->picture).width;
    canvas.bytes = mosaic->pixels + y * canvas.down + x * canvas.across;
    return canvas;
}

static float opacity_at(size_t place, size_t blend) {
    return MIN((float)(place + 1) / (float)(blend + 1), 1);
}

// Adding this rounds a level to the nearest, which then lies in the low bits.
static uint8_t nearest_level(float level) {
    float shifted = level + 0x1p23F;
    uint32_t bits = 0;
    memcpy(&bits, &shifted, sizeof bits);
    return (uint8_t)bits;
}

// One channel of a row of a tile's output.
struct line {
    const float *values;
    size_t count, step;
    float mean, std;
};

static void fill_levels(struct line line, float *restrict levels) {
    for (size_t x = 0; x < line.count; x++) {
        float level = line.values[x * line.step] * line.std + line.mean;
        level = level > 0 ? level : 0;
        levels[x] = 255 * (level < 1 ? level : 1);
    }
}

// Until such a result is finished, its brightness lies in its red.
static bool knows_only_brightness(const struct picture_output *output) {
    return output->levels->channels == 1 && output->recipe->levels->channels == 1;
}

void paste_tile(scope *s, struct mosaic *mosaic, const edgekit_tensor *made) {
    const struct levels *levels = mosaic->output->levels;
    size_t scale = mosaic->output->scale;
    struct spans spans = next_spans(mosaic);
    struct canvas from = tensor_canvas(levels, NULL, made_size(mosaic));
    struct canvas to = result_canvas(mosaic, scale * spans.across.first, scale * spans.down.first);
    const float *kept = made->values +
                        scale * (size_t)(spans.down.first - spans.down.start) * from.down +
                        scale * (size_t)(spans.across.first - spans.across.start) * from.across;
    size_t width = scale * (spans.across.end - spans.across.first);
    size_t colours = knows_only_brightness(mosaic->output) ? 1 : CHANNELS;
    float *over = NEW_ARRAY(s, float, width);
    for (size_t y = 0; y < scale * (spans.down.end - spans.down.first); y++) {
        float row_opacity = opacity_at(y, scale * spans.down.blend);
        size_t faded = row_opacity < 1 ? width : MIN(scale * spans.across.blend, width);
        for (size_t colour = 0; colour < colours; colour++) {
            size_t channel = channel_of(levels, colour);
            fill_levels((struct line){kept + y * from.down + from.starts[colour], width,
                                      from.across, levels->mean[channel], levels->std[channel]},
                        over);
            uint8_t *under = to.bytes + y * to.down + to.starts[colour];
            for (size_t x = 0; x < faded; x++) {
                float opacity = row_opacity * opacity_at(x, scale * spans.across.blend);
                over[x] = opacity * over[x] + (1 - opacity) * (float)under[x * to.across];
            }
            for (size_t x = 0; x < width; x++) {
                under[x * to.across] = nearest_level(over[x]);
            }
        }
    }
    mosaic->done++;
}

static struct scaling enlarging(scope *s, const struct mosaic *mosaic, const struct filter *filter,
                                struct window window) {
    return scaling_to(s, filter, upright_size(mosaic->picture),
                      result_size(s, mosaic->output, mosaic->picture), window);
}

// Gives the model's brightness the colours of the picture as a plain filter enlarges it.
static void add_colours(scope *s, const struct mosaic *mosaic, struct window window) {
    struct size size = size_of(window);
    uint8_t *plain = allocate(s, size.height, (size_t)size.width * CHANNELS);
    draw(s, mosaic, enlarging(s, mosaic, mosaic->output->filter, window),
         rgb_canvas(plain, size.width));
    struct canvas to = result_canvas(mosaic, window.across.first, window.down.first);
    for (size_t y = 0; y < size.height; y++) {
        for (size_t x = 0; x < size.width; x++, plain += CHANNELS) {
            uint8_t *pixel = to.bytes + y * to.down + x * to.across;
            int change = pixel[to.starts[0]] - grey_of(plain[0], plain[1], plain[2]);
            for (size_t colour = 0; colour < CHANNELS; colour++) {
                int level = plain[colour] + change;
                level = level < 0 ? 0 : level;
                pixel[to.starts[colour]] = (uint8_t)(level > 255 ? 255 : level);
            }
        }
    }
}

static void add_alpha(scope *s, const struct mosaic *mosaic, struct window window) {
    struct canvas to = result_canvas(mosaic, window.across.first, window.down.first);
    if (mosaic->is_transparent) {
        struct scaling scaling = enlarging(s, mosaic, BICUBIC, window);
        scaling.takes_alpha = to.is_grey = true;
        to.starts[0] = CHANNELS;
        draw(s, mosaic, scaling, to);
        return;
    }
    struct size size = size_of(window);
    for (size_t y = 0; y < size.height; y++) {
        for (size_t x = 0; x < size.width; x++) {
            to.bytes[y * to.down + x * to.across + CHANNELS] = 255;
        }
    }
}

void finish_mosaic(scope *s, const struct mosaic *mosaic) {
    const struct picture_output *output = mosaic->output;
    struct size size = result_size(s, output, mosaic->picture);
    scope *scratch = IN_ARENA(s, inner_arena(s));
    for (uint32_t top = 0; top < size.height; top += FINISHED_SIDE) {
        for (uint32_t left = 0; left < size.width; left += FINISHED_SIDE) {
            struct window window = {{left, MIN(left + FINISHED_SIDE, size.width)},
                                    {top, MIN(top + FINISHED_SIDE, size.height)}};
            if (knows_only_brightness(output)) {
                add_colours(scratch, mosaic, window);
            }
            if (mosaic->format != EDGEKIT_RGB) {
                add_alpha(scratch, mosaic, window);
            }
            clear_arena(scratch->arena);
        }
    }
}
