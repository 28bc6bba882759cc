// Sharing a matrix product among threads.
#include "engine/step.h"

static uint32_t tiles_per_stream(const struct matrix *m) {
    return (tile_count(m) + STREAMS - 1) / STREAMS;
}

// Returns the floats from one token's place to the next one's, within a member.
static size_t stride_of(const struct step *step, struct operand operand) {
    const struct header *header = &step->weights->header;
    const size_t by_space[] = {0, header->row_floats, operand.stride, header->output_floats, 0};
    return by_space[operand.space];
}

// Writes a tile's sums, from the output's `channel` on, for the rows [first, end) of one member.
static void write_member_sums(const struct step *step, const float *sums, size_t channel,
                              size_t first, size_t end) {
    typedef float line __attribute__((vector_size(LINE), aligned(4)));
    const struct instruction *i = step->instruction;
    size_t count = i->PRODUCT.rows - channel;
    float *const outs = place_of(step, i->out, first) + channel;
    const float *const biases = place_of(step, i->c, first);
    size_t out_stride = stride_of(step, i->out);
    size_t bias_stride = stride_of(step, i->c);
    for (size_t n = 0; n < end - first; n++, sums += LANES) {
        float *out = outs + n * out_stride;
        const float *bias = biases ? biases + n * bias_stride + channel : NULL;
        if (count >= LANES) {
            line whole = *(const line *)sums;
            *(line *)out = bias ? whole + *(const line *)bias : whole;
            continue;
        }
        for (size_t lane = 0; lane < count; lane++) {
            out[lane] = bias ? sums[lane] + bias[lane] : sums[lane];
        }
    }
}

static void write_sums(const struct step *step, const float *sums, size_t channel, size_t first,
                       size_t end) {
    for (size_t row = first; row < end; row = step->member_of_row[row]->end) {
        size_t members_end = MIN(step->member_of_row[row]->end, end);
        write_member_sums(step, sums + (row - first) * LANES, channel, row, members_end);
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
        for (size_t index = first; index < end; index++) {
            const uint8_t *tile = m.data + index * m.tile_bytes;
            if (m.bits == 32) {
                kernels->float_product(&m, tile, floats, step->weights->header.row_floats, count,
                                       sums);
            } else {
                kernels->product(&m, tile, rounded, count, sums, after_sums(sums));
            }
            write_sums(step, sums, index * LANES, row, row + count);
        }
    }
}

// Items go from one half of the matrix to the other, so a run of them reads a run of tiles in each.
static void decode_tiles(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct step *step = job;
    const struct kernels *kernels = step->weights->kernels;
    struct matrix m = matrix_of(step, step->instruction);
    float *sums = scratch_of(step, thread);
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
        for (size_t row = 0; row < step->row_count; row++) {
            kernels->decode(&m, tiles, count, from_token(step->rounded, row), sums);
            for (size_t n = 0; n < count; n++) {
                write_sums(step, sums + n * LANES, channels[n], row, row + 1);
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
