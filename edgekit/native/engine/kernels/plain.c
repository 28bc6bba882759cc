// Plain C, for any CPU. It is the reference that the other kernels are checked against.
#define SOFTWARE_FLOATS

#include "shared/floats.h"
#include "shared/recurrence.h"
#include "shared/rows.h"

static void round_row(const struct matrix *m, const float *x, int8_t *codes,
                      struct rounded_block *blocks) {
    round_blocks(m, x, codes, blocks, 0);
}

static void product(const struct matrix *m, const uint8_t *tile, struct rounded x, uint32_t tokens,
                    float *sums, void *scratch) {
    int8_t *codes = scratch;
    for (size_t lane = 0; lane < LANES; lane++) {
        for (size_t column = 0; column < m->padded; column++) {
            codes[column] = (int8_t)code_at(m, tile, lane, column);
        }
        for (size_t t = 0; t < tokens; t++) {
            struct rounded token = from_token(x, t);
            float result = 0;
            for (size_t block = 0; block < m->padded / m->block; block++) {
                int32_t sum = 0;
                for (size_t i = block * m->block; i < (block + 1) * m->block; i++) {
                    sum += codes[i] * token.codes[i];
                }
                float scale = scale_at(tile, lane, block) * token.blocks[block].scale;
                result = fused_one((float)sum, scale, result);
            }
            sums[t * LANES + lane] = result;
        }
    }
}

const struct kernels plain_kernels = {"plain",       row,    round_row, product, NULL,
                                      float_product, narrow, attend,    merge,   recur};
