// Fused multiply-add and float16 in plain arithmetic, for a CPU that has no instructions for them.
#pragma once

// A double holds the product exactly. The sum is rounded to an odd last bit whenever it is inexact,
// which makes the second rounding, to float, give what a single one would.
static inline float fused_one(float a, float b, float addend) {
    double product = (double)a * b;
    double sum = product + addend;
    double taken = sum - product;
    double lost = (product - (sum - taken)) + (addend - taken);
    uint64_t bits = __builtin_bit_cast(uint64_t, sum);
    if ((lost < 0 || lost > 0) && !(bits & 1)) {
        bits = (lost > 0) == (sum > 0) ? bits + 1 : bits - 1;
    }
    return (float)__builtin_bit_cast(double, bits);
}

static __attribute__((noinline)) f32x16 fused(f32x16 a, f32x16 b, f32x16 addend) {
    for (int lane = 0; lane < LANES; lane++) {
        addend[lane] = fused_one(a[lane], b[lane], addend[lane]);
    }
    return addend;
}

INLINE f32x16 from_halves(u16x16 halves) {
    u32x16 bits = __builtin_convertvector(halves, u32x16);
    u32x16 size = (bits & 0x7FFF) << 13;
    f32x16 value = where(size >= 0x0F800000, (f32x16)(size | 0x7F800000), (f32x16)size * 0x1p112F);
    return (f32x16)((u32x16)value | (bits & 0x8000) << 16);
}

INLINE u16x16 to_halves(f32x16 x) {
    u16x16 halves = {0};
    for (int lane = 0; lane < LANES; lane++) {
        uint32_t bits = ((u32x16)x)[lane];
        uint32_t size = bits & 0x7FFFFFFF;
        uint32_t half = size > 0x7F800000 ? 0x7E00 : 0x7C00;
        if (size < 0x38800000) { // Below 2^-14, a half counts steps of 2^-24.
            half = __builtin_bit_cast(uint32_t, __builtin_bit_cast(float, size) + 0.5F) & 0x7FF;
        } else if (size < 0x47800000) {
            half = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
        }
        halves[lane] = (uint16_t)(half | (bits >> 16 & 0x8000));
    }
    return halves;
}
