// A depthwise filter, with the pointwise layer that expands its input.
//
// A thread takes a band of rows and a few tiles of channels. It expands the input's rows into a
// ring that stays in the nearest cache, and filters them from there. Threads share a large picture
// by bands, each of which expands the rows at its edges again, and a small one by channels.
#include "patches.h"

enum {
    RING_BYTES = 32 << 10,
    // A band's patches stay in the second cache.
    BAND_BYTES = 256 << 10,
    FEWEST_BAND_ROWS = 7,
};

struct depthwise {
    struct running run;
    const struct DEPTHWISE_fields *own;
    struct patches patches;
    uint32_t bands, tiles, tile_runs, run_tiles;
    // The items that each band is cut into, by its tiles. Each of them takes the band anew.
    uint32_t shares;
    // The output rows that are filtered at a time, and the rows of the ring.
    uint32_t step_rows, ring_rows;
    size_t row_floats, tile_floats;
    uint64_t ring, rows, places;
};

struct band {
    uint32_t picture, first, end;
    // The input's row that the first output's window begins at, and those that are in the picture.
    int64_t top;
    uint32_t first_input, end_input;
};

// Returns the number of input rows under so many output rows.
static uint64_t rows_under(const struct DEPTHWISE_fields *own, uint64_t out_rows) {
    return (out_rows - 1) * own->stride_y + (uint64_t)(own->window_y - 1) * own->dilation_y + 1;
}

static uint32_t row_in_picture(const struct DEPTHWISE_fields *own, int64_t y) {
    return (uint32_t)MIN(MAX(y, (int64_t)0), (int64_t)own->height);
}

static struct band band_numbered(const struct depthwise *d, uint32_t number) {
    const struct DEPTHWISE_fields *own = d->own;
    struct band band = {number / d->bands,
                        start_of_part(own->out_height, d->bands, number % d->bands),
                        .end = start_of_part(own->out_height, d->bands, number % d->bands + 1)};
    band.top = (int64_t)band.first * own->stride_y - own->top;
    band.first_input = row_in_picture(own, band.top);
    band.end_input =
        row_in_picture(own, band.top + (int64_t)rows_under(own, band.end - band.first));
    return band;
}

// Only the ring's sides are cleared. All between them is written before it is read.
static void clear_sides(const struct depthwise *d, float *ring) {
    size_t start = (size_t)d->own->left * LANES;
    size_t end = start + (size_t)d->own->width * LANES;
    for (size_t row = 0; row < (size_t)d->run_tiles * d->ring_rows; row++, ring += d->row_floats) {
        memset(ring, 0, start * sizeof(float));
        memset(ring + end, 0, (d->row_floats - end) * sizeof(float));
    }
}

// Gives each row and each pixel of a band its place in the ring.
static void take_band(const struct depthwise *d, struct band band, uint8_t *scratch) {
    const struct DEPTHWISE_fields *own = d->own;
    size_t *places = (size_t *)(scratch + d->places);
    const float **rows = (const float **)(scratch + d->rows);
    size_t count = (size_t)rows_under(own, band.end - band.first);
    size_t pixels = 0;
    for (size_t n = 0, slot = 0; n < count; n++) {
        int64_t y = band.top + (int64_t)n;
        bool is_inside = y >= 0 && y < own->height;
        for (size_t tile = 0; tile < d->run_tiles; tile++) {
            const float *row =
                (float *)(scratch + d->ring) + tile * d->tile_floats + slot * d->row_floats;
            rows[tile * count + n] = is_inside ? row : NULL;
        }
        for (size_t x = 0; is_inside && own->inputs && x < own->width; x++) {
            places[pixels++] = slot * d->row_floats + (own->left + x) * LANES;
        }
        slot = slot + is_inside == d->ring_rows ? 0 : slot + is_inside;
    }
    if (pixels) {
        for (size_t n = pixels; n % SQUAD; n++) {
            places[n] = places[pixels - 1];
        }
        take_patches(&d->run, &d->patches, scratch,
                     view_at(&d->run, &own->x, 0, band.picture, 0, 0), NULL,
                     band.first_input * own->width, band.end_input * own->width);
    }
}

// Copies some rows of one tile into the ring.
static void copy_rows(const struct depthwise *d, struct band band, size_t tile,
                      const float *const *rows, uint32_t first, uint32_t end) {
    const struct DEPTHWISE_fields *own = d->own;
    for (size_t y = first; y < end; y++) {
        const float *from = view_at(&d->run, &own->x, 0, band.picture, y, 0) + tile * LANES;
        float *to = (float *)rows[(int64_t)y - band.top] + (size_t)own->left * LANES;
        d->run.kernels->pixels.floats->gather_tile(from, own->x.stride[3], own->width, to);
    }
}

static struct pixel_product expansion_of(const struct depthwise *d, size_t tile, uint32_t tiles,
                                         uint8_t *scratch) {
    const struct DEPTHWISE_fields *own = d->own;
    struct pixel_product product = {
        .tiles = tiles,
        .is_gated = own->is_expansion_gated,
        .weights = view_at(&d->run, &own->weights, 0, 0, tile, 0),
        .terms = view_at(&d->run, &own->terms, 0, 0, 0, tile * TERMS),
        .tile_floats = own->weights.stride[2],
        .column_floats = LANES,
        .out = (float *)(scratch + d->ring),
        .places = (size_t *)(scratch + d->places),
        .out_tile_floats = d->tile_floats,
    };
    memcpy(&product.bounds, view_at(&d->run, &own->limits, 0, 0, 0, 0), sizeof product.bounds);
    prepare_weights(&d->run, &d->patches, scratch, &product);
    return product;
}

static void filter_tile(const struct depthwise *d, uint32_t picture, size_t tile,
                        const float *const *rows, uint32_t first, uint32_t end) {
    const struct DEPTHWISE_fields *own = d->own;
    float *sums = view_at(&d->run, &own->sums, 0, picture, first, 0);
    d->run.kernels->pixels.floats->filter(&(struct filtering){
        rows, view_at(&d->run, &own->taps, 0, 0, tile, 0),
        view_at(&d->run, &own->out, 0, picture, first, 0) + tile * LANES,
        sums ? sums + tile * LANES : NULL, own->out.stride[2], own->out.stride[3],
        own->sums.stride[2], end - first, own->out_width, own->window_y, own->window_x,
        own->stride_y, own->stride_x, own->dilation_y, own->dilation_x, own->is_gated,
        d->run.instruction->numbers});
}

static void filter_band(const struct depthwise *d, struct band band, uint32_t tile_run,
                        uint8_t *scratch) {
    const struct DEPTHWISE_fields *own = d->own;
    uint32_t tile = start_of_part(d->tiles, d->tile_runs, tile_run);
    uint32_t tiles = start_of_part(d->tiles, d->tile_runs, tile_run + 1) - tile;
    struct pixel_product expansion =
        own->inputs ? expansion_of(d, tile, tiles, scratch) : (struct pixel_product){0};
    size_t rows_per_tile = (size_t)rows_under(own, band.end - band.first);
    uint32_t all_pixels = (band.end_input - band.first_input) * own->width;
    uint32_t expanded = 0;
    for (uint32_t y = band.first, ready = band.first_input; y < band.end; y += d->step_rows) {
        uint32_t end = MIN(y + d->step_rows, band.end);
        uint32_t needed =
            row_in_picture(own, band.top + (int64_t)rows_under(own, end - band.first));
        uint32_t due =
            MIN((uint32_t)round_up((size_t)(needed - band.first_input) * own->width, SQUAD),
                all_pixels);
        if (own->inputs && due > expanded) {
            multiply_patches(&d->run, &d->patches, scratch, &expansion, expanded, due);
            expanded = due;
        }
        for (size_t n = 0; n < tiles; n++) {
            const float *const *rows = (const float **)(scratch + d->rows) + n * rows_per_tile;
            if (!own->inputs) {
                copy_rows(d, band, tile + n, rows, ready, needed);
            }
            filter_tile(d, band.picture, tile + n, rows + (size_t)(y - band.first) * own->stride_y,
                        y, end);
        }
        ready = needed;
    }
}

static void filter_items(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct depthwise copy = *(struct depthwise *)job; // See share_items.
    const struct depthwise *d = &copy;
    uint8_t *scratch = d->run.scratch + thread * d->run.scratch_bytes;
    clear_sides(d, (float *)(scratch + d->ring));
    for (uint32_t item = first; item < end; item++) {
        struct band band = band_numbered(d, item / d->shares);
        take_band(d, band, scratch);
        uint32_t last = start_of_part(d->tile_runs, d->shares, item % d->shares + 1);
        for (uint32_t n = start_of_part(d->tile_runs, d->shares, item % d->shares); n < last; n++) {
            filter_band(d, band, n, scratch);
        }
    }
}

// Returns the bytes of the ring.
static uint64_t plan_ring(struct depthwise *d, uint32_t band_rows) {
    const struct DEPTHWISE_fields *own = d->own;
    const struct pixel_kernels *kernels = &d->run.kernels->pixels;
    uint64_t read = (round_up(own->out_width, FILTER_RUN) - 1) * (uint64_t)own->stride_x +
                    (uint64_t)(own->window_x - 1) * own->dilation_x + 1;
    uint64_t row_bytes = MAX(read, (uint64_t)own->left + own->width) * LINE;
    // The last squad that is expanded for a step may reach into later rows.
    uint64_t spare_rows = own->inputs && own->width % SQUAD ? parts_in(SQUAD - 1, own->width) : 0;
    uint64_t least_rows = rows_under(own, 1) + spare_rows;
    d->run_tiles = (uint32_t)MIN(MAX(RING_BYTES / (least_rows * row_bytes), (uint64_t)1),
                                 (uint64_t)kernels->tiles);
    uint64_t more_rows = MAX(RING_BYTES / (d->run_tiles * row_bytes), least_rows) - least_rows;
    d->step_rows = (uint32_t)MIN(1 + more_rows / own->stride_y, (uint64_t)band_rows);
    d->ring_rows = (uint32_t)MIN(rows_under(own, d->step_rows) + spare_rows, (uint64_t)own->height);
    d->row_floats = (size_t)(row_bytes / sizeof(float));
    d->tile_floats = d->ring_rows * d->row_floats;
    return row_bytes * d->ring_rows * d->run_tiles;
}

static uint32_t count_bands(const struct DEPTHWISE_fields *own, uint32_t threads) {
    uint64_t pixel_bytes =
        sizeof(size_t) + (own->arithmetic == INTEGERS ? 1 : 4) * (uint64_t)own->inputs;
    pixel_bytes = own->inputs ? pixel_bytes : sizeof(float) * own->channels;
    uint64_t bands = (uint64_t)own->height * own->width * pixel_bytes / BAND_BYTES + 1;
    uint64_t shared = (bands + threads - 1) / threads * threads;
    return (uint32_t)MIN(shared, (uint64_t)MAX(own->out_height / FEWEST_BAND_ROWS, 1U));
}

void run_depthwise(struct running *run) {
    const struct DEPTHWISE_fields *own = &run->instruction->DEPTHWISE;
    struct depthwise d = {*run, own, .tiles = parts_in(own->channels, LANES)};
    uint64_t vectors = (uint64_t)own->batch * own->height * own->width * d.tiles;
    uint32_t threads =
        threads_for(run, vectors * (own->window_y * own->window_x + own->inputs / GROUP));
    d.bands = count_bands(own, threads);
    uint32_t band_rows = parts_in(own->out_height, d.bands);
    uint64_t size_bytes = 0;
    d.ring = lay_out(&size_bytes, plan_ring(&d, band_rows), 1);
    d.tile_runs = parts_in(d.tiles, d.run_tiles);
    d.rows = lay_out(&size_bytes, d.run_tiles * rows_under(own, band_rows), sizeof(float *));
    uint32_t pixels = (uint32_t)MIN(rows_under(own, band_rows), (uint64_t)own->height) * own->width;
    d.places = lay_out(&size_bytes, round_up(pixels, SQUAD), sizeof(size_t));
    if (own->inputs) {
        struct window pointwise = {
            own->batch, own->height, own->width, own->inputs, own->height, own->width, 1,
            1,          1,           1,          1,           1,           0,          0};
        d.patches = lay_out_patches(run, own->arithmetic, pointwise, &own->x, pixels, &size_bytes);
    }
    d.shares = shares_of(own->batch * d.bands, threads, d.tile_runs);
    if (reserve_scratch(run, size_bytes)) {
        d.run = *run;
        share_items(run, threads, filter_items, &d, own->batch * d.bands * d.shares);
    }
}
