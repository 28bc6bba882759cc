// A patch that lies whole and in order in its picture is read there. Any other is first copied.
#include "patches.h"

struct patches lay_out_patches(const struct running *run, enum arithmetic arithmetic,
                               struct window w, const struct view *x, uint32_t pixels,
                               uint64_t *size_bytes) {
    bool is_pointwise = w.window_y * w.window_x * w.stride_y * w.stride_x == 1 && !w.top &&
                        !w.left && w.out_height == w.height && w.out_width == w.width;
    if (is_pointwise && x->stride[2] == (uint64_t)w.width * x->stride[3]) { // It is one long row.
        w.out_width = w.width *= w.height;
        w.out_height = w.height = 1;
    }
    struct patches p = {arithmetic, w, x, .columns = w.window_y * w.window_x * w.channels};
    uint64_t squads = parts_in(pixels, SQUAD);
    uint64_t padded = round_up(p.columns, LANES);
    p.offsets = lay_out(size_bytes, 2 * (uint64_t)p.columns, sizeof(size_t));
    if (arithmetic == INTEGERS) {
        p.codes = lay_out(size_bytes, squads * SQUAD, (size_t)padded);
        p.scales = lay_out(size_bytes, squads, sizeof(struct squad_scales));
        p.copies = lay_out(size_bytes, SQUAD * padded, sizeof(float));
        return p;
    }
    p.pointers = lay_out(size_bytes, squads * SQUAD, sizeof(float *));
    p.squads_offsets = lay_out(size_bytes, squads, sizeof(size_t *));
    uint64_t widened = arithmetic == WIDENED ? run->kernels->pixels.tiles * padded * LANES : 0;
    p.widened = lay_out(size_bytes, widened, sizeof(float));
    p.copies = lay_out(size_bytes, squads * SQUAD * padded, sizeof(float));
    return p;
}

// The top left of a patch in its picture, which may lie outside.
struct corner {
    int64_t y, x;
};

static void copy_patch(const struct patches *p, const float *picture, struct corner corner,
                       float *to) {
    const struct window *w = &p->window;
    const uint32_t *stride = p->x->stride;
    size_t channels = w->channels;
    bool is_one_run = stride[4] == 1 && (size_t)w->dilation_x * stride[3] == channels &&
                      corner.x >= 0 &&
                      corner.x + (int64_t)(w->window_x - 1) * w->dilation_x < w->width;
    size_t taps = is_one_run ? w->window_x : 1;
    for (size_t row = 0; row < w->window_y; row++) {
        uint64_t y = (uint64_t)corner.y + row * w->dilation_y;
        for (size_t column = 0; column < w->window_x; column += taps, to += taps * channels) {
            uint64_t x = (uint64_t)corner.x + column * w->dilation_x;
            if (y >= w->height || x >= w->width) {
                memset(to, 0, taps * channels * sizeof(float));
                continue;
            }
            const float *from = picture + y * stride[2] + x * stride[3];
            if (stride[4] == 1) {
                memcpy(to, from, taps * channels * sizeof(float));
                continue;
            }
            for (size_t channel = 0; channel < channels; channel++) {
                to[channel] = from[channel * stride[4]];
            }
        }
    }
}

// Lists where each `step` columns of a patch lie in the picture, and then where they do in a copy.
static void fill_offsets(const struct patches *p, size_t step, size_t *offsets) {
    const struct window *w = &p->window;
    const uint32_t *stride = p->x->stride;
    size_t n = 0;
    for (size_t y = 0; y < w->window_y; y++) {
        for (size_t x = 0; x < w->window_x; x++) {
            size_t tap = y * w->dilation_y * stride[2] + x * w->dilation_x * stride[3];
            for (size_t channel = 0; channel < w->channels; channel += step, n++) {
                offsets[n] = tap + channel * stride[4];
                offsets[p->columns + n] = n * step;
            }
        }
    }
}

// Walks over output pixels, and stays at the last.
struct walk {
    uint32_t y, x, left;
};

static struct corner next_corner(const struct window *w, struct walk *walk) {
    struct corner corner = {(int64_t)walk->y * w->stride_y - w->top,
                            (int64_t)walk->x * w->stride_x - w->left};
    if (walk->left > 1) {
        walk->left--;
        walk->x = walk->x + 1 < w->out_width ? walk->x + 1 : 0;
        walk->y += !walk->x;
    }
    return corner;
}

static bool is_inside(const struct window *w, struct corner first, struct corner last) {
    return first.y >= 0 && first.x >= 0 &&
           last.y + (int64_t)(w->window_y - 1) * w->dilation_y < w->height &&
           last.x + (int64_t)(w->window_x - 1) * w->dilation_x < w->width;
}

// Points at the next squad's patches in the picture, with NULL for each that reaches outside it.
// Returns whether none does, and otherwise gives all their corners.
static inline bool find_squad(const struct patches *p, const float *picture, struct walk *walk,
                              const float *pixels[SQUAD], struct corner corners[SQUAD]) {
    const struct window *w = &p->window;
    const uint32_t *stride = p->x->stride;
    struct corner first = {(int64_t)walk->y * w->stride_y - w->top,
                           (int64_t)walk->x * w->stride_x - w->left};
    struct corner last = {first.y, first.x + (int64_t)(SQUAD - 1) * w->stride_x};
    if (walk->left >= SQUAD && walk->x + SQUAD <= w->out_width && is_inside(w, first, last)) {
        // Most squads lie in one row, and need no look at each pixel.
        const float *start = picture + first.y * stride[2] + first.x * stride[3];
        for (size_t n = 0; n < SQUAD; n++) {
            pixels[n] = start + n * w->stride_x * stride[3];
        }
        *walk = (struct walk){walk->y, walk->x + SQUAD - 1, walk->left - (SQUAD - 1)};
        next_corner(w, walk);
        return true;
    }
    bool are_inside = true;
    for (size_t n = 0; n < SQUAD; n++) {
        struct corner own = corners[n] = next_corner(w, walk);
        pixels[n] = is_inside(w, own, own) ? picture + own.y * stride[2] + own.x * stride[3] : NULL;
        are_inside = are_inside && pixels[n];
    }
    return are_inside;
}

// Puts copies in the place of a squad's patches. Those inside the picture go by their `offsets`,
// or stay if that is NULL.
static void copy_squad(const struct patches *p, const float *picture, const size_t *offsets,
                       const struct corner corners[SQUAD], const float *pixels[SQUAD], float *to) {
    for (size_t n = 0; n < SQUAD; n++, to += round_up(p->columns, LANES)) {
        if (!pixels[n]) {
            copy_patch(p, picture, corners[n], to);
        }
        for (size_t column = 0; offsets && pixels[n] && column < p->columns; column++) {
            to[column] = pixels[n][offsets[column]];
        }
        pixels[n] = pixels[n] && !offsets ? pixels[n] : to;
    }
}

static void round_patches(const struct running *run, const struct patches *p, uint8_t *scratch,
                          const float *picture, const float *gate, struct walk walk) {
    bool is_one_pixel = p->columns == p->window.channels;
    bool has_vectors = p->x->stride[4] == 1 && (is_one_pixel || p->window.channels % LANES == 0);
    size_t *offsets = (size_t *)(scratch + p->offsets);
    if (!is_one_pixel || !has_vectors) {
        fill_offsets(p, has_vectors ? LANES : 1, offsets);
    }
    size_t squads = parts_in(walk.left, SQUAD);
    int8_t *codes = (int8_t *)scratch + p->codes;
    struct squad squad = {.gate = gate, .columns = p->columns};
    for (size_t n = 0; n < squads; n++, codes += SQUAD * round_up(p->columns, LANES)) {
        struct corner corners[SQUAD];
        bool are_inside = find_squad(p, picture, &walk, squad.x, corners);
        for (size_t pixel = 0; has_vectors && !is_one_pixel && pixel < SQUAD; pixel++) {
            squad.offsets[pixel] = offsets + (squad.x[pixel] ? 0 : p->columns);
        }
        if (!are_inside || !has_vectors) {
            copy_squad(p, picture, has_vectors ? NULL : offsets, corners, squad.x,
                       (float *)(scratch + p->copies));
        }
        run->kernels->pixels.round_squad(&squad, codes,
                                         (struct squad_scales *)(scratch + p->scales) + n);
    }
}

static void point_at_patches(const struct patches *p, uint8_t *scratch, const float *picture,
                             struct walk walk) {
    float *copies = (float *)(scratch + p->copies);
    size_t *offsets = (size_t *)(scratch + p->offsets);
    fill_offsets(p, 1, offsets);
    size_t squads = parts_in(walk.left, SQUAD);
    for (size_t n = 0; n < squads; n++) {
        const float **pixels = (const float **)(scratch + p->pointers) + n * SQUAD;
        struct corner corners[SQUAD];
        bool are_inside = find_squad(p, picture, &walk, pixels, corners);
        ((size_t **)(scratch + p->squads_offsets))[n] = offsets + (are_inside ? 0 : p->columns);
        if (!are_inside) {
            copy_squad(p, picture, offsets, corners, pixels, copies);
            copies += SQUAD * round_up(p->columns, LANES);
        }
    }
}

void take_patches(const struct running *run, const struct patches *p, uint8_t *scratch,
                  const float *x, const float *gate, uint32_t first, uint32_t end) {
    struct walk walk = {first / p->window.out_width, first % p->window.out_width, end - first};
    if (p->arithmetic == INTEGERS) {
        round_patches(run, p, scratch, x, gate, walk);
    } else {
        point_at_patches(p, scratch, x, walk);
    }
}

void prepare_weights(const struct running *run, const struct patches *p, uint8_t *scratch,
                     struct pixel_product *product) {
    product->columns = p->columns;
    if (p->arithmetic == WIDENED) {
        float *widened = (float *)(scratch + p->widened);
        size_t tile_floats = round_up(p->columns, LANES) * LANES;
        for (size_t n = 0; n < product->tiles; n++) {
            run->kernels->pixels.floats->widen(product->weights + n * product->tile_floats,
                                               p->columns, widened + n * tile_floats);
        }
        product->weights = widened;
        product->tile_floats = tile_floats;
    }
}

void multiply_patches(const struct running *run, const struct patches *p, const uint8_t *scratch,
                      const struct pixel_product *product, uint32_t first, uint32_t end) {
    struct pixel_product some = *product;
    some.pixels = end - first;
    some.places += first;
    if (p->arithmetic == INTEGERS) {
        some.codes = (const int8_t *)scratch + p->codes + first * round_up(p->columns, LANES);
        some.scales = (const struct squad_scales *)(scratch + p->scales) + first / SQUAD;
        run->kernels->pixels.multiply(&some);
    } else {
        some.x = (const float *const *)(scratch + p->pointers) + first;
        some.offsets = (const size_t *const *)(scratch + p->squads_offsets) + first / SQUAD;
        run->kernels->pixels.floats->multiply(&some);
    }
}
