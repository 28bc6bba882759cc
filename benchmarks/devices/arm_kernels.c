// Calls one product between two marks, for arm_kernels.py to trace.
//
//   arm_kernels COLUMNS TOKENS KERNELS BITS BLOCK
//   arm_kernels COLUMNS TOKENS LIBRARY FUNCTION
#include "engine/kernels/kernels.h"

#include <dlfcn.h>
#include <stdlib.h>

#define MARK() __asm__ volatile("hint #127" ::: "memory")

// The NEON kernels take two tiles at a time.
enum { ROWS = 2 * LANES };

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
        product((int)columns, sums, ROWS, weights, codes, (int)tokens, ROWS);
        MARK();
        return 0;
    }
    const struct kernels *kernels = choose_kernels(words[3]);
    uint32_t size[] = {columns, LANES, (uint32_t)atoi(words[4]), (uint32_t)atoi(words[5])};
    struct matrix m = matrix_at(weights, size);
    float *outs[TOKENS_AT_ONCE];
    for (size_t token = 0; token < tokens; token++) {
        outs[token] = sums + token * ROWS;
    }
    struct product product = {&m,         {weights, weights},
                              {0, LANES}, {codes, blocks, tokens, slots_for(kernels, tokens)},
                              outs,       scratch};
    MARK();
    kernels->product(&product);
    MARK();
    return 0;
}
