// The kernels of graphs, in which a pixel's channels lie side by side. All sets give the same bits.
#pragma once

#include "base/libc.h"
#include "engine/engine.h"
#include "engine/program/matrix.h"

// A layer's weights and activations are both floats, or both int8. WIDENED weights are int8 in the
// file, and meet floats.
//
// A tile of floats is [columns][16 outputs]. One of int8 is [columns / 4][16 outputs][4 columns],
// with zeros up to a multiple of 16 columns. For INTEGERS, the codes of columns 2n and 2n + 1 must
// add up to at most 128 in size, as AVX2 sums two products in 16 bits.
enum arithmetic { FLOATS, WIDENED, INTEGERS };

// A tile has a vector of each of these. The sum of each row's codes is there as a float and as an
// int32. The operand is the second one of the instruction's function.
enum term { TERM_SCALE, TERM_BIAS, TERM_SUM, TERM_WHOLE_SUM, TERM_OPERAND, TERMS };

// Clamping x gives x between `low` and `high`. Gating it gives x times the clamped
// x * slope + offset, as a hard swish does.
struct bounds {
    float slope, offset, low, high;
};

// Files hold these numbers. CLAMP has x * slope + offset in the place of x.
enum function {
    OF_COPY,
    OF_ADD,
    OF_SUBTRACT,
    OF_MULTIPLY,
    OF_DIVIDE,
    OF_MAXIMUM,
    OF_MINIMUM,
    OF_PRELU,
    OF_CLAMP,
    OF_GATE,
    OF_SIGMOID,
    OF_SILU,
    OF_GELU,
    OF_GELU_ERF,
    OF_TANH,
    OF_ERF,
    OF_EXP,
    OF_SQRT,
    OF_ABS,
    OF_SIN,
    OF_COS,
    FUNCTIONS
};

enum row_summary { ROW_SOFTMAX, ROW_NORM, ROW_SUM, ROW_MEAN, ROW_LARGEST, SUMMARIES };

// Pixels are rounded and multiplied in squads of so many. The last repeats its last pixel.
enum { SQUAD = 8 };

// The floats of some pixels, which are read in whole vectors.
struct squad {
    const float *x[SQUAD];
    // Where each pixel's vectors lie after its x, or NULL if all pixels' follow each other.
    const size_t *offsets[SQUAD];
    // NULL, or a factor for each column. It goes without offsets.
    const float *gate;
    size_t columns;
};

// A pixel's value is about code * scale + centre, where the code is from -127 to 127.
struct squad_scales {
    float scale[SQUAD], centre[SQUAD];
};

// Some pixels times some tiles of a matrix.
struct pixel_product {
    uint32_t pixels, columns, tiles;
    // Whether the sums are gated by the bounds, or else clamped.
    uint32_t is_gated;
    struct bounds bounds;
    const float *weights, *terms;
    size_t tile_floats, column_floats;
    // In integers: what `round_squad` wrote, squad after squad.
    const int8_t *codes;
    const struct squad_scales *scales;
    // In floats: column n of a pixel is x[pixel][offsets[its squad][n]].
    const float *const *x;
    const size_t *const *offsets;
    // A pixel's outputs lie at its place, with tiles so far apart. `residual` may be NULL.
    float *out;
    const float *residual;
    const size_t *places;
    size_t out_tile_floats;
};

// A filter computes so many outputs at once. Most models' widths are multiples of it.
enum { FILTER_RUN = 7 };

// The filters of 16 channels, over some rows. A row of x is [pixels][16], with the zeros on both
// sides, and with room for an output whose width is a multiple of FILTER_RUN.
struct filtering {
    // From the first that the first output sees. A row outside the picture is NULL.
    const float *const *rows;
    const float *taps;
    // `sums` may be NULL.
    float *out, *sums;
    size_t out_y_floats, out_x_floats, sums_y_floats;
    uint32_t out_height, out_width;
    uint32_t window_y, window_x, stride_y, stride_x, dilation_y, dilation_x;
    uint32_t is_gated;
    struct bounds bounds;
};

struct strided {
    float *start;
    size_t row_floats, column_floats;
};

struct mapping_rows {
    uint32_t function, rows, columns;
    struct bounds bounds;
    struct strided out, a, b;
};

// These need no integer product, so several sets share them.
struct pixel_floats {
    void (*multiply)(const struct pixel_product *product);
    // Turns an int8 tile into one of floats, without its scales.
    void (*widen)(const float *tile, uint32_t columns, float *out);
    // Puts one vector of each of some pixels side by side.
    void (*gather_tile)(const float *x, size_t pixel_floats, uint32_t pixels, float *out);
    void (*filter)(const struct filtering *filtering);
    void (*map)(const struct mapping_rows *mapping);
    void (*summarise)(enum row_summary summary, float *out, const float *x, size_t count,
                      const float *const gain_and_bias[2], float epsilon);
};

struct pixel_kernels {
    // The most tiles in one product.
    uint32_t tiles;
    // Each pixel takes a byte for each column, up to a multiple of 16.
    void (*round_squad)(const struct squad *squad, int8_t *codes, struct squad_scales *scales);
    void (*multiply)(const struct pixel_product *product);
    const struct pixel_floats *floats;
};

extern const struct pixel_floats plain_floats, avx2_floats, avx512_floats, neon_floats;
