// Calls one product between two marks, for arm_kernels.py to trace.
//
//   arm_kernels COLUMNS TOKENS KERNELS BITS BLOCK
//   arm_kernels COLUMNS TOKENS LIBRARY FUNCTION
#include "engine/kernels/kernels.h"

#include <dlfcn.h>
#include <stdlib.h>

#define MARK() __asm__ volatile("hint #127" ::: "memory")

typedef void peer_product(int columns, float *sums, size_t stride, const void *weights,
                          const void *inputs, int tokens, int rows);

static _Alignas(LINE) uint8_t weights[1 << 17], scratch[1 << 17];
static _Alignas(LINE) int8_t codes[1 << 19];
static struct rounded_block blocks[1 << 15];
static float sums[1 << 13];

int main(int count, char **words) {
    uint32_t columns = (uint32_t)atoi(words[1]);
    uint32_t tokens = (uint32_t)atoi(words[2]);
    if (count == 5) {
        peer_product *product = (peer_product *)dlsym(dlopen(words[3], RTLD_LAZY), words[4]);
        MARK();
        product((int)columns, sums, LANES, weights, codes, (int)tokens,
                tokens == 1 ? STREAMS * LANES : LANES);
        MARK();
        return 0;
    }
    const struct kernels *kernels = choose_kernels(words[3]);
    uint32_t size[] = {columns, LANES, (uint32_t)atoi(words[4]), (uint32_t)atoi(words[5])};
    struct matrix m = matrix_at(weights, size);
    const uint8_t *tiles[STREAMS] = {weights, weights};
    struct rounded x = {codes, blocks, columns, columns / LANES};
    MARK();
    if (tokens == 1) {
        kernels->decode(&m, tiles, STREAMS, x, sums);
    } else {
        kernels->product(&m, weights, x, tokens, sums, scratch);
    }
    MARK();
    return 0;
}
