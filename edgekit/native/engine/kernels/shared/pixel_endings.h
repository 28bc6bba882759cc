// How the sums of a graph's product or filter become its outputs.
#pragma once

#include "vector.h"
#ifdef __aarch64__
#include <arm_neon.h>
#endif

// NaN stays NaN. Arm and x86 may give zeros of different signs, which a program's last copy evens.
INLINE f32x16 clamped(f32x16 x, struct bounds bounds) {
    f32x16 low = splat(bounds.low);
    f32x16 high = splat(bounds.high);
#ifdef __aarch64__
    union {
        f32x16 whole;
        float32x4_t quarters[4];
    } each = {x};
    UNROLLED for (size_t q = 0; q < 4; q++) {
        each.quarters[q] =
            vminq_f32(vmaxq_f32(each.quarters[q], vdupq_n_f32(low[0])), vdupq_n_f32(high[0]));
    }
    return each.whole;
#else
    x = where(low > x, low, x);
    return where(high < x, high, x);
#endif
}

INLINE f32x16 gated(f32x16 x, struct bounds bounds) {
    return x * clamped(fused(x, splat(bounds.slope), splat(bounds.offset)), bounds);
}

enum ending { CLAMPED, GATED, WITH_RESIDUAL };

INLINE f32x16 term_of(const struct pixel_product *p, size_t tile, enum term term) {
    return load(p->terms + (tile * TERMS + term) * LANES);
}

INLINE void end_output(const struct pixel_product *p, enum ending ending, size_t place,
                       f32x16 sum) {
    sum = ending == WITH_RESIDUAL ? sum + load(p->residual + place) : sum;
    store(p->out + place, ending == GATED ? gated(sum, p->bounds) : clamped(sum, p->bounds));
}

// These call a function with a constant for its last argument.
#define FOR_ENDING(p, function, ...)                                                               \
    ((p)->residual   ? function(__VA_ARGS__, WITH_RESIDUAL)                                        \
     : (p)->is_gated ? function(__VA_ARGS__, GATED)                                                \
                     : function(__VA_ARGS__, CLAMPED))
#define FOR_TILES(p, function, ...)                                                                \
    ((p)->tiles == 1 || TILES == 1 ? function(__VA_ARGS__, 1)                                      \
     : (p)->tiles == 2             ? function(__VA_ARGS__, MIN(2, TILES))                          \
                                   : function(__VA_ARGS__, TILES))
