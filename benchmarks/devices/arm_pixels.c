// Calls one kernel of a graph between two marks, for arm_pixels.py to trace.
//
//   arm_pixels SIDE KERNEL COLUMNS
//
// SIDE is a set of our kernels, or "peer". KERNEL is "round" or "filter", or else a product.
#include "engine/kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

#define MARK() __asm__ volatile("hint #127" ::: "memory")

enum { PIXELS = 56, ROWS = 4, WIDTH = 28, CHANNELS = 64, TAPS = 9 };

typedef void peer_product(size_t pixels, size_t outputs, size_t columns, const void *x,
                          size_t x_stride, const void *weights, void *out, size_t pixel_stride,
                          size_t tile_stride, const void *parameters);
typedef void peer_filter(size_t channels, size_t width, const void **x, const void *weights,
                         void *out, intptr_t x_stride, size_t out_gap, size_t x_offset,
                         size_t pixel_stride, const void *zeros, const void *parameters);
// The build names XNNPACK's kernels so.
peer_product for_a55, for_dotprod, for_i8mm;
peer_filter for_filter;

static _Alignas(LINE) float weights[1 << 16], x[1 << 16], out[1 << 16];

static void run_peer(const char *kernel, size_t columns) {
    const void *taps[TAPS] = {x, x, x, x, x, x, x, x, x};
    peer_product *product = !strcmp(kernel, "a55")    ? for_a55
                            : !strcmp(kernel, "i8mm") ? for_i8mm
                                                      : for_dotprod;
    bool filters = !strcmp(kernel, "filter");
    MARK();
    for (size_t row = 0; filters && row < ROWS; row++) {
        for_filter(CHANNELS, WIDTH, taps, weights, out, 0, 0, 0, 0, NULL, x);
    }
    for (size_t pixel = 0; !filters && pixel < PIXELS; pixel += 4) {
        product(4, CHANNELS, columns, x, columns, weights, out, CHANNELS, LANES, x);
    }
    MARK();
}

static void run_ours(const struct pixel_kernels *kernels, const char *kernel, uint32_t columns) {
    static size_t places[PIXELS];
    static struct squad_scales scales[PIXELS / SQUAD];
    const float *rows[ROWS + 2] = {x, x, x, x, x, x};
    struct squad squad = {{x, x, x, x, x, x, x, x}, .columns = columns};
    struct pixel_product product = {PIXELS,
                                    columns,
                                    1,
                                    .weights = weights,
                                    .terms = weights,
                                    .codes = (int8_t *)x,
                                    .scales = scales,
                                    .out = out,
                                    .places = places};
    struct filtering filtering = {rows, weights, out, .out_height = ROWS, WIDTH, 3, 3, 1, 1, 1, 1};
    bool rounds = !strcmp(kernel, "round");
    bool filters = !strcmp(kernel, "filter");
    MARK();
    for (size_t n = 0; n < (rounds ? PIXELS / SQUAD : CHANNELS / LANES); n++) {
        rounds    ? kernels->round_squad(&squad, (int8_t *)out, scales)
        : filters ? kernels->floats->filter(&filtering)
                  : kernels->multiply(&product);
    }
    MARK();
}

int main(int count, char **words) {
    uint32_t columns = (uint32_t)atoi(words[count - 1]);
    if (!strcmp(words[1], "peer")) {
        run_peer(words[2], columns);
    } else {
        run_ours(&choose_kernels(words[1])->pixels, words[2], columns);
    }
    return 0;
}
