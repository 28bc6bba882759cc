// Plain C, for any CPU. It is the reference that the other kernels are checked against.
#define SOFTWARE_FLOATS

#include "shared/lines.h"

enum { TILES = 1, TOKENS = 2, STREAMS = 1, PANEL = 1 };
enum { OFFSET_8 = 0, SIGNED = 0, SUMS_IN_16_BITS = 0 };

struct sums {
    int32_t of[TOKENS][LANES];
};

// Only attention and graphs call this, with signed bytes on both sides.
static void accumulate(struct sums *sums, const struct operands *of) {
    for (size_t t = 0; t < of->tokens; t++) {
        for (size_t g = 0; g < GROUPS; g++) {
            const int8_t *line = (const int8_t *)of->strips[0] + g * LINE;
            const int8_t *x = codes_of(of, t, g);
            for (size_t i = 0; i < LINE; i++) {
                sums->of[t][i / GROUP] += line[i] * x[i % GROUP];
            }
        }
    }
}

INLINE i32x16 total(const struct sums *sums, const struct operands *of, size_t tile, size_t token) {
    (void)of, (void)tile;
    i32x16 lanes;
    __builtin_memcpy(&lanes, sums->of[token], sizeof lanes);
    return lanes;
}

#include "shared/kernel_set.h"
#include "shared/pixel_floats.h"

// This shares nothing with the other sets' loops.
static void plain_product(const struct product *p) {
    const struct matrix *m = p->matrix;
    int8_t *codes = (int8_t *)p->scratch;
    for (size_t lane = 0; lane < LANES; lane++) {
        for (size_t column = 0; column < m->padded; column++) {
            codes[column] = (int8_t)code_at(m, p->tiles[0], lane, column);
        }
        for (size_t t = 0; t < p->x.tokens; t++) {
            float result = 0;
            for (size_t block = 0; block < m->padded / m->block; block++) {
                size_t slot = block * p->x.slots + t;
                int32_t sum = 0;
                for (size_t i = 0; i < m->block; i++) {
                    sum += codes[block * m->block + i] * p->x.codes[slot * m->block + i];
                }
                float scale = scale_at(p->tiles[0], lane, block) * p->x.blocks[slot].scale;
                result = fused_one((float)sum, scale, result);
            }
            p->outs[t][p->channels[0] + lane] = result;
        }
    }
}

const struct pixel_floats plain_floats = PIXEL_FLOATS;
const struct kernels plain_kernels = KERNELS("plain", plain_product, plain_floats);
