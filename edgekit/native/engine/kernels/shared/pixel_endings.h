// How the sums of a graph's product or filter become its outputs.
#pragma once

#include "vector.h"
#ifdef __aarch64__
#include <arm_neon.h>
#endif

// A slice is as much of a vector as one register holds.
#if defined(__AVX512F__) || defined(SOFTWARE_FLOATS)
typedef f32x16 slice;
#define fused_slice fused
#else
#ifdef __aarch64__
typedef float slice __attribute__((vector_size(16)));
#else
typedef float slice __attribute__((vector_size(32)));
#endif
#define fused_slice __builtin_elementwise_fma
#endif
enum { SLICE_LANES = sizeof(slice) / sizeof(float) };

INLINE slice load_slice(const float *from) {
    slice x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
}

// Subtracting zero changes no float, not even the sign of a zero.
INLINE slice slice_of(float x) {
    return x - (slice){0};
}

// NaN stays NaN. Arm and x86 may give zeros of different signs, which a program's last copy evens.
INLINE slice clamped_slice(slice x, struct bounds bounds) {
    slice low = slice_of(bounds.low);
    slice high = slice_of(bounds.high);
#if defined(__aarch64__) && !defined(SOFTWARE_FLOATS)
    return vminq_f32(vmaxq_f32(x, low), high);
#else
    __auto_type is_low = low > x;
    x = (slice)((is_low & (__typeof__(is_low))low) | (~is_low & (__typeof__(is_low))x));
    __auto_type is_high = high < x;
    return (slice)((is_high & (__typeof__(is_low))high) | (~is_high & (__typeof__(is_low))x));
#endif
}

INLINE f32x16 clamped(f32x16 x, struct bounds bounds) {
    slice slices[LANES / SLICE_LANES];
    __builtin_memcpy(slices, &x, sizeof x);
    UNROLLED for (size_t n = 0; n < COUNT_OF(slices); n++) {
        slices[n] = clamped_slice(slices[n], bounds);
    }
    return load((float *)slices);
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
