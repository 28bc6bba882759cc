// Sharing a matrix product among threads.
#include "multiplying.h"

#include <stdatomic.h>

// Copies one tile's sums to the outputs, as far as the matrix has rows.
static void copy_sums(const struct multiplication *work, const float *sums, size_t stride,
                      size_t tile) {
    size_t channel = tile * LANES;
    for (size_t t = 0; t < work->x.tokens; t++) {
        if (channel + LANES <= work->matrix.rows) {
            memcpy(work->outs[t] + channel, sums + t * stride, LINE);
        } else if (channel < work->matrix.rows) {
            memcpy(work->outs[t] + channel, sums + t * stride,
                   (work->matrix.rows - channel) * sizeof *sums);
        }
    }
}

void multiply_item(const struct step *step, const struct multiplication *work, uint32_t item,
                   uint32_t thread) {
    const struct kernels *kernels = step->weights->kernels;
    const struct matrix *m = &work->matrix;
    float *sums = scratch_of(step, thread);
    if (m->bits == 32) {
        kernels->float_product(m, m->data + item * m->tile_bytes, work->inputs, work->input_stride,
                               work->x.tokens, sums);
        copy_sums(work, sums, LANES, item);
        return;
    }
    size_t items = items_in(step, m);
    size_t stride = (size_t)kernels->streams * LANES;
    struct product product = {m, .x = work->x, .outs = work->outs,
                              .scratch = (uint8_t *)(sums + TOKENS_AT_ONCE * stride)};
    for (size_t n = 0; n < kernels->streams; n++) {
        product.tiles[n] = m->data + MIN(item + n * items, tile_count(m) - 1) * m->tile_bytes;
        product.channels[n] = (item + n * items) * LANES;
    }
    if (product.channels[kernels->streams - 1] + LANES <= m->rows) {
        kernels->product(&product);
        return;
    }
    // A kernel writes whole tiles, so those at the matrix's end go through the scratch.
    float *outs[TOKENS_AT_ONCE];
    for (size_t t = 0; t < work->x.tokens; t++) {
        outs[t] = sums + t * stride;
    }
    for (size_t n = 0; n < kernels->streams; n++) {
        product.channels[n] = n * LANES;
    }
    product.outs = outs;
    kernels->product(&product);
    for (size_t n = 0; n < kernels->streams; n++) {
        copy_sums(work, sums + n * LANES, stride, item + n * items);
    }
}

static void add_biases(const struct step *step, const struct multiplication *work, size_t first_row,
                       uint32_t item) {
    typedef float line __attribute__((vector_size(LINE), aligned(4)));
    size_t rows = work->matrix.rows;
    size_t apart = (size_t)items_in(step, &work->matrix) * LANES;
    for (size_t t = 0; t < work->x.tokens; t++) {
        const float *biases = place_of(step, step->instruction->c, first_row + t);
        for (size_t channel = (size_t)item * LANES; channel < rows; channel += apart) {
            if (channel + LANES <= rows) {
                *(line *)(work->outs[t] + channel) += *(const line *)(biases + channel);
                continue;
            }
            for (size_t last = channel; last < rows; last++) {
                work->outs[t][last] += biases[last];
            }
        }
    }
}

static void multiply_items(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct step *step = job;
    const struct instruction *i = step->instruction;
    struct multiplication work;
    work.matrix = matrix_of(step, i);
    work.input_stride = step->weights->header.row_floats;
    for (uint32_t row = 0; row < step->row_count; row += TOKENS_AT_ONCE) {
        work.x = rounded_rows(step, &work.matrix, row);
        work.inputs = place_of(step, i->a, row);
        for (size_t t = 0; t < work.x.tokens; t++) {
            work.outs[t] = place_of(step, i->out, row + t);
        }
        for (uint32_t item = first; item < end; item++) {
            multiply_item(step, &work, item, thread);
            if (i->c.space != NOWHERE) {
                add_biases(step, &work, row, item);
            }
        }
    }
}

static void announce_next_product(const struct step *step) {
    const struct instruction *next = step->instruction + 1;
    while (next < end_of_program(step->weights) && next->kind != PRODUCT) {
        next++;
    }
    struct ahead *ahead = &step->pool->ahead;
    struct matrix m =
        next < end_of_program(step->weights) ? matrix_of(step, next) : (struct matrix){0};
    atomic_store_explicit(&ahead->items, items_in(step, &m), memory_order_relaxed);
    atomic_store_explicit(&ahead->item_bytes, (uint32_t)m.tile_bytes, memory_order_relaxed);
    atomic_store_explicit(&ahead->streams, step->weights->kernels->streams, memory_order_relaxed);
    atomic_store_explicit(&ahead->start, (uintptr_t)m.data, memory_order_relaxed);
}

void multiply_by_matrix(struct step *step) {
    announce_next_product(step);
    struct matrix m = matrix_of(step, step->instruction);
    pool_run(step->pool, multiply_items, step, items_in(step, &m), 1);
}
