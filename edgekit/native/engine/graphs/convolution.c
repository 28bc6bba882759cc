// A thread takes a chunk of pixels into its scratch memory, and multiplies it by some tiles at a
// time. Threads share a large picture by its pixels, and a small one by the matrix's tiles.
#include "patches.h"

enum {
    // A chunk's patches stay in the second cache. With few columns, so do its outputs.
    CHUNK_BYTES = 160 << 10,
    MOST_CHUNK_SQUADS = 32,
    // With fewer for each thread, reading the weights costs more than rounding the pixels twice.
    FEWEST_SHARED_SQUADS = 3,
    MOST_TILES = 3,
};

struct convolution {
    struct running run;
    const struct CONVOLUTION_fields *own;
    struct patches patches;
    uint32_t pixels, squads, chunks, tiles, tile_runs;
    // The items that each chunk is cut into, by its tiles. Each of them takes the chunk anew.
    uint32_t shares;
    uint64_t places, plain_terms;
};

struct chunk {
    uint32_t group, picture, first, end;
};

// Chunks are whole squads, but for the last, which also has the pixels that fill no squad.
static uint32_t start_of_chunk(const struct convolution *c, uint32_t part) {
    return part < c->chunks ? start_of_part(c->squads, c->chunks, part) * SQUAD : c->pixels;
}

static struct chunk chunk_numbered(const struct convolution *c, uint32_t number) {
    uint32_t picture = number / c->chunks;
    uint32_t part = number % c->chunks;
    return (struct chunk){picture / c->own->batch, picture % c->own->batch, start_of_chunk(c, part),
                          start_of_chunk(c, part + 1)};
}

static void take_chunk(const struct convolution *c, struct chunk at, uint8_t *scratch) {
    const struct CONVOLUTION_fields *own = c->own;
    take_patches(&c->run, &c->patches, scratch,
                 view_at(&c->run, &own->x, at.group, at.picture, 0, 0),
                 view_at(&c->run, &own->gate, at.group, at.picture, 0, 0), at.first, at.end);
    size_t *places = (size_t *)(scratch + c->places);
    size_t count = at.end - at.first;
    size_t place = 0;
    for (size_t n = 0; n < round_up(count, SQUAD); n++) {
        places[n] = place;
        place += n + 1 < count ? own->out.stride[3] : 0;
    }
    if (!own->terms.buffer) {
        float *terms = (float *)(scratch + c->plain_terms);
        for (size_t n = 0; n < (size_t)MOST_TILES * TERMS * LANES; n++) {
            terms[n] = n / LANES % TERMS == TERM_SCALE ? c->run.instruction->numbers.slope : 0.0F;
        }
    }
}

static void apply_function(const struct convolution *c, const struct pixel_product *product,
                           uint32_t pixels) {
    size_t row_floats = c->own->out.stride[3];
    for (size_t n = 0; n < product->tiles; n++) {
        struct strided out = {product->out + n * LANES, row_floats, 1};
        struct strided operand = {(float *)product->terms + (n * TERMS + TERM_OPERAND) * LANES, 0,
                                  1};
        c->run.kernels->pixels.floats->map(&(struct mapping_rows){
            c->own->function, pixels, LANES, product->bounds, out, out, operand});
    }
}

static void multiply_chunk(const struct convolution *c, struct chunk at, uint32_t tile_run,
                           uint8_t *scratch) {
    const struct running *run = &c->run;
    const struct CONVOLUTION_fields *own = c->own;
    size_t tile = start_of_part(c->tiles, c->tile_runs, tile_run);
    const float *terms = view_at(run, &own->terms, at.group, 0, 0, tile * TERMS);
    const float *residual = view_at(run, &own->residual, at.group, at.picture, 0, at.first);
    struct pixel_product product = {
        .tiles = start_of_part(c->tiles, c->tile_runs, tile_run + 1) - (uint32_t)tile,
        .is_gated = own->is_gated,
        .bounds = run->instruction->numbers,
        .weights = view_at(run, &own->weights, at.group, at.picture, tile, 0),
        .terms = terms ? terms : (float *)(scratch + c->plain_terms),
        .tile_floats = own->weights.stride[2],
        .column_floats = own->weights.stride[3],
        .out = view_at(run, &own->out, at.group, at.picture, 0, at.first) + tile * LANES,
        .residual = residual ? residual + tile * LANES : NULL,
        .places = (size_t *)(scratch + c->places),
        .out_tile_floats = LANES,
    };
    prepare_weights(run, &c->patches, scratch, &product);
    multiply_patches(run, &c->patches, scratch, &product, 0, at.end - at.first);
    if (own->function != OF_COPY) {
        apply_function(c, &product, at.end - at.first);
    }
}

static void convolve_items(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct convolution copy = *(struct convolution *)job; // See share_items.
    const struct convolution *c = &copy;
    uint8_t *scratch = c->run.scratch + thread * c->run.scratch_bytes;
    for (uint32_t item = first; item < end; item++) {
        struct chunk at = chunk_numbered(c, item / c->shares);
        take_chunk(c, at, scratch);
        uint32_t last = start_of_part(c->tile_runs, c->shares, item % c->shares + 1);
        for (uint32_t n = start_of_part(c->tile_runs, c->shares, item % c->shares); n < last; n++) {
            multiply_chunk(c, at, n, scratch);
        }
    }
}

static uint32_t count_chunks(const struct convolution *c, uint64_t columns, uint32_t threads) {
    uint64_t squad_bytes = SQUAD * columns * (c->own->arithmetic == INTEGERS ? 1 : sizeof(float));
    uint64_t most =
        MIN(MAX(CHUNK_BYTES / squad_bytes, (uint64_t)SQUAD), (uint64_t)MOST_CHUNK_SQUADS);
    uint32_t chunks = parts_in(c->squads, (size_t)most);
    bool is_shared = c->own->groups * c->own->batch < threads &&
                     (c->squads >= FEWEST_SHARED_SQUADS * threads || c->tile_runs < threads);
    return is_shared ? MIN(parts_in(chunks, threads) * threads, c->squads) : chunks;
}

void run_convolution(struct running *run) {
    const struct CONVOLUTION_fields *own = &run->instruction->CONVOLUTION;
    struct window window;
    memcpy(&window, run->instruction->size, sizeof window);
    struct convolution c = {*run, own, .pixels = own->out_height * own->out_width};
    c.squads = MAX(c.pixels / SQUAD, 1U);
    c.tiles = parts_in(own->outputs, LANES);
    c.tile_runs = parts_in(c.tiles, run->kernels->pixels.tiles);
    uint32_t pictures = own->groups * own->batch;
    uint64_t columns = (uint64_t)own->window_y * own->window_x * own->channels;
    // Reading the weights takes as long as multiplying a squad by them.
    uint64_t operations = (uint64_t)pictures * (c.pixels + SQUAD) * c.tiles * columns;
    uint32_t threads = threads_for(run, operations / (own->arithmetic == INTEGERS ? GROUP : 1));
    c.chunks = count_chunks(&c, columns, threads);
    uint32_t most_pixels = (parts_in(c.squads, c.chunks) + 1) * SQUAD;
    uint64_t size_bytes = 0;
    c.places = lay_out(&size_bytes, most_pixels, sizeof(size_t));
    c.plain_terms = lay_out(&size_bytes, (uint64_t)MOST_TILES * TERMS * LANES, sizeof(float));
    c.patches = lay_out_patches(run, own->arithmetic, window, &own->x, most_pixels, &size_bytes);
    c.shares = shares_of(pictures * c.chunks, threads, c.tile_runs);
    if (reserve_scratch(run, size_bytes)) {
        c.run = *run;
        share_items(run, threads, convolve_items, &c, pictures * c.chunks * c.shares);
    }
}
