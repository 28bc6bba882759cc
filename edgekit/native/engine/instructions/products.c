// Sharing a matrix product among threads.
#include "engine/step.h"

static uint32_t tiles_per_stream(const struct matrix *m) {
    return (tile_count(m) + STREAMS - 1) / STREAMS;
}

// Where one row's results go, and its biases, which may be NULL.
struct target {
    float *out;
    const float *biases;
};

static void find_targets(const struct step *step, size_t first, size_t count,
                         struct target *targets) {
    for (size_t n = 0; n < count; n++) {
        targets[n] = (struct target){place_of(step, step->instruction->out, first + n),
                                     place_of(step, step->instruction->c, first + n)};
    }
}

// Writes one row's sums of the tile that begins at the output's `channel`.
static inline void write_sums(const struct matrix *m, const float *sums, size_t channel,
                              struct target target) {
    typedef float line __attribute__((vector_size(LINE), aligned(4)));
    float *out = target.out + channel;
    const float *bias = target.biases ? target.biases + channel : NULL;
    if (channel + LANES <= m->rows) {
        line whole = *(const line *)sums;
        *(line *)out = bias ? whole + *(const line *)bias : whole;
        return;
    }
    for (size_t lane = 0; channel + lane < m->rows; lane++) {
        out[lane] = bias ? sums[lane] + bias[lane] : sums[lane];
    }
}

static void multiply_tiles(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct step *step = job;
    const struct kernels *kernels = step->weights->kernels;
    struct matrix m = matrix_of(step, step->instruction);
    float *sums = scratch_of(step, thread);
    for (uint32_t row = 0; row < step->row_count; row += TOKENS_AT_ONCE) {
        uint32_t count = MIN(step->row_count - row, TOKENS_AT_ONCE);
        const float *floats = place_of(step, step->instruction->a, row);
        struct rounded rounded = from_token(step->rounded, row);
        struct target targets[TOKENS_AT_ONCE];
        find_targets(step, row, count, targets);
        for (size_t index = first; index < end; index++) {
            const uint8_t *tile = m.data + index * m.tile_bytes;
            if (m.bits == 32) {
                kernels->float_product(&m, tile, floats, step->weights->header.row_floats, count,
                                       sums);
            } else {
                kernels->product(&m, tile, rounded, count, sums, after_sums(sums));
            }
            for (size_t n = 0; n < count; n++) {
                write_sums(&m, sums + n * LANES, index * LANES, targets[n]);
            }
        }
    }
}

// Items go from one half of the matrix to the other, so a run of them reads a run of tiles in each.
static void decode_tiles(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct step *step = job;
    const struct kernels *kernels = step->weights->kernels;
    struct matrix m = matrix_of(step, step->instruction);
    float *sums = scratch_of(step, thread);
    struct target targets[MOST_DECODED];
    size_t rows = step->row_count;
    find_targets(step, 0, rows, targets);
    for (size_t item = first; item < end;) {
        const uint8_t *tiles[STREAMS];
        size_t channels[STREAMS];
        uint32_t count = 0;
        for (; item < end && count < STREAMS; item++) {
            size_t index = item % STREAMS * tiles_per_stream(&m) + item / STREAMS;
            if (index < tile_count(&m)) {
                tiles[count] = m.data + index * m.tile_bytes;
                channels[count++] = index * LANES;
            }
        }
        for (size_t row = 0; row < rows; row++) {
            kernels->decode(&m, tiles, count, from_token(step->rounded, row), sums);
            for (size_t n = 0; n < count; n++) {
                write_sums(&m, sums + n * LANES, channels[n], targets[row]);
            }
        }
    }
}

void multiply_by_matrix(struct step *step) {
    struct matrix m = matrix_of(step, step->instruction);
    if (!can_decode(step, &m) || step->row_count > MOST_DECODED) {
        pool_run(step->pool, multiply_tiles, step, tile_count(&m), 1);
    } else {
        pool_run(step->pool, decode_tiles, step, tiles_per_stream(&m) * STREAMS, STREAMS);
    }
}
