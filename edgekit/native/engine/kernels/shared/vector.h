// Vectors of 16 lanes on every CPU, so that sums have one order whatever its registers' width.
#pragma once

#include "engine/kernels/kernels.h"

#ifdef SOFTWARE_FLOATS // Narrow registers make each copy long, and its calls set the pace anyway.
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#endif
#define NOT_UNROLLED _Pragma("nounroll")

typedef float f32x16 __attribute__((vector_size(64)));
typedef int32_t i32x16 __attribute__((vector_size(64)));
typedef uint32_t u32x16 __attribute__((vector_size(64)));
typedef uint16_t u16x16 __attribute__((vector_size(32)));
typedef int8_t i8x16 __attribute__((vector_size(16)));

// Adding this leaves a float's nearest integer in its low bits.
static const float ROUNDER = 12582912.0F;

INLINE f32x16 splat(float x) {
    return (f32x16){x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x};
}

INLINE f32x16 load(const float *from) {
    f32x16 x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(float *to, f32x16 x) {
    __builtin_memcpy(to, &x, sizeof x);
}

// Loads `count` floats, or 16 if there are more. The other lanes are zero.
INLINE f32x16 load_some(const float *from, size_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        return load(from);
    }
    float some[LANES] = {0};
    __builtin_memcpy(some, from, count * sizeof *from);
    return load(some);
}

INLINE void store_some(float *to, f32x16 x, size_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, x);
        return;
    }
    float some[LANES];
    store(some, x);
    __builtin_memcpy(to, some, count * sizeof *to);
}

INLINE f32x16 where(i32x16 mask, f32x16 yes, f32x16 no) {
    return (f32x16)((mask & (i32x16)yes) | (~mask & (i32x16)no));
}

INLINE i32x16 lanes_from(uint32_t first) {
    return (i32x16){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + (int32_t)first;
}

#ifdef SOFTWARE_FLOATS
#include "software_floats.h"
#else
typedef _Float16 f16x16 __attribute__((vector_size(32)));

INLINE f32x16 fused(f32x16 a, f32x16 b, f32x16 addend) {
    return __builtin_elementwise_fma(a, b, addend);
}

INLINE f32x16 from_halves(u16x16 bits) {
    return __builtin_convertvector((f16x16)bits, f32x16);
}

INLINE u16x16 to_halves(f32x16 x) {
    return (u16x16) __builtin_convertvector(x, f16x16);
}
#endif

INLINE float sum_lanes(f32x16 x) {
    __auto_type eight = __builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7) +
                        __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15);
    __auto_type four = __builtin_shufflevector(eight, eight, 0, 1, 2, 3) +
                       __builtin_shufflevector(eight, eight, 4, 5, 6, 7);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

// Gives each lane the value of that whose index differs in the bit `d`.
#define PARTNERS(x, d)                                                                             \
    __builtin_shufflevector(x, x, 0 ^ (d), 1 ^ (d), 2 ^ (d), 3 ^ (d), 4 ^ (d), 5 ^ (d), 6 ^ (d),   \
                            7 ^ (d), 8 ^ (d), 9 ^ (d), 10 ^ (d), 11 ^ (d), 12 ^ (d), 13 ^ (d),     \
                            14 ^ (d), 15 ^ (d))

INLINE f32x16 other_half(f32x16 x) {
    return PARTNERS(x, 8);
}

INLINE f32x16 larger(f32x16 one, f32x16 other) {
    return where(one > other, one, other);
}

INLINE float highest_lane(f32x16 x) {
    x = larger(x, PARTNERS(x, 8));
    x = larger(x, PARTNERS(x, 4));
    x = larger(x, PARTNERS(x, 2));
    return x[0] > x[1] ? x[0] : x[1];
}

// Rounds to the nearest integer, and a tie to the even one. It holds below 2^22.
INLINE i32x16 nearest(f32x16 x) {
    return (i32x16)((u32x16)(x + ROUNDER) - (u32x16)splat(ROUNDER));
}

// e to the x, within 2 units of the last place. It is 0 below -60, so that no later product is a
// subnormal number, which some CPUs compute slowly. NaN stays NaN.
INLINE f32x16 exponential(f32x16 x) {
    i32x16 vanishes = x < -60.0F;
    x = where(x > 80.0F, splat(80.0F), where(vanishes, splat(0.0F), x));
    f32x16 rounded = fused(x, splat(1.44269504F), splat(ROUNDER));
    f32x16 twos = rounded - ROUNDER;
    f32x16 rest = fused(twos, splat(2.12194440e-4F), fused(twos, splat(-0.693359375F), x));
    f32x16 series = fused(splat(1.0F / 720), rest, splat(1.0F / 120));
    series = fused(fused(series, rest, splat(1.0F / 24)), rest, splat(1.0F / 6));
    series = fused(fused(series, rest, splat(0.5F)), rest, splat(1.0F));
    series = fused(series, rest, splat(1.0F));
    f32x16 power = (f32x16)(((u32x16)rounded + 127) << 23);
    return where(vanishes, splat(0.0F), series * power);
}

INLINE f32x16 hyperbolic_tangent(f32x16 x) {
    return 2.0F / (1.0F + exponential(-2.0F * x)) - 1.0F;
}

// log(1 + e to the x). With y = e to the -|x|, log(1 + y) is 2 atanh(y / (2 + y)), as a series.
INLINE f32x16 softplus(f32x16 x) {
    f32x16 y = exponential(where(x < 0.0F, x, -x));
    f32x16 z = y / (2.0F + y);
    f32x16 square = where(z < 1e-9F, splat(0.0F), z) * z;
    f32x16 series = splat(1.0F / 15);
    for (int odd = 13; odd > 0; odd -= 2) {
        series = fused(series, square, splat(1.0F / (float)odd));
    }
    return fused(2.0F * z, series, where(x < 0.0F, splat(0.0F), x));
}
