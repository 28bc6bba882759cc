// Sharing a matrix product among threads.
#include "model.h"

static uint32_t tiles_per_stream(const struct matrix *m) {
    return (tile_count(m) + STREAMS - 1) / STREAMS;
}

static void write_sums(const struct step *step, const float *sums, size_t row, size_t first,
                       size_t end) {
    typedef float line __attribute__((vector_size(LINE), aligned(4)));
    const struct instruction *i = step->instruction;
    size_t count = i->size[1] - row;
    float *const outs = place_of(step, i->out, first) + row;
    const float *const biases = place_of(step, i->c, first);
    size_t out_stride = stride_of(step, i->out);
    size_t bias_stride = stride_of(step, i->c);
    for (size_t n = 0; n < end - first; n++, sums += LANES) {
        float *out = outs + n * out_stride;
        const float *bias = biases ? biases + n * bias_stride : NULL;
        if (count >= LANES) {
            line whole = *(const line *)sums;
            *(line *)out = bias ? whole + *(const line *)(bias + row) : whole;
            continue;
        }
        for (size_t lane = 0; lane < count; lane++) {
            out[lane] = bias ? sums[lane] + bias[row + lane] : sums[lane];
        }
    }
}

static void multiply_tiles(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct step *step = job;
    const struct edgekit_engine *e = step->engine;
    struct matrix m = matrix_of(step, step->instruction);
    float *sums = scratch_of(e, thread);
    for (uint32_t token = step->first; token < step->end; token += TOKENS_AT_ONCE) {
        uint32_t count = step->end - token < TOKENS_AT_ONCE ? step->end - token : TOKENS_AT_ONCE;
        const float *floats = place_of(step, step->instruction->a, token);
        struct rounded rounded = from_token(e->rounded, token - step->first);
        for (size_t index = first; index < end; index++) {
            const uint8_t *tile = m.data + index * m.tile_bytes;
            if (m.bits == 32) {
                e->kernels->float_product(&m, tile, floats, e->header.row_floats, count, sums);
            } else {
                e->kernels->product(&m, tile, rounded, count, sums, after_sums(sums));
            }
            write_sums(step, sums, index * LANES, token, token + count);
        }
    }
}

// Items go from one half of the matrix to the other, so a run of them reads a run of tiles in each.
static void decode_tiles(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct step *step = job;
    const struct edgekit_engine *e = step->engine;
    struct matrix m = matrix_of(step, step->instruction);
    float *sums = scratch_of(e, thread);
    for (size_t item = first; item < end;) {
        const uint8_t *tiles[STREAMS];
        size_t rows[STREAMS];
        uint32_t count = 0;
        for (; item < end && count < STREAMS; item++) {
            size_t index = item % STREAMS * tiles_per_stream(&m) + item / STREAMS;
            if (index < tile_count(&m)) {
                tiles[count] = m.data + index * m.tile_bytes;
                rows[count++] = index * LANES;
            }
        }
        for (size_t token = step->first; token < step->end; token++) {
            e->kernels->decode(&m, tiles, count, from_token(e->rounded, token - step->first), sums);
            for (size_t n = 0; n < count; n++) {
                write_sums(step, sums + n * LANES, rows[n], token, token + 1);
            }
        }
    }
}

void multiply_all(struct step *step) {
    struct matrix m = matrix_of(step, step->instruction);
    struct pool *pool = &step->engine->pool;
    if (!can_decode(step->engine, &m) || step->end - step->first > MOST_DECODED) {
        pool_run(pool, multiply_tiles, step, tile_count(&m), 1);
    } else {
        pool_run(pool, decode_tiles, step, tiles_per_stream(&m) * STREAMS, STREAMS);
    }
}
