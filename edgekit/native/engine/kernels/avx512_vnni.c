// x86 with AVX-512 and its instruction for sums of four byte products.
#include "shared/lines.h"
#ifndef INTRINSICS // A test on an older CPU names an emulation of them.
#define INTRINSICS <immintrin.h>
#endif
#include INTRINSICS

enum { TOKENS = 8, OFFSET_8 = 128, SIGNED = 0 };

// Odd and even groups have sums of their own, so that one multiply-add need not wait for the one
// before.
struct sums {
    i32x16 of[TOKENS][2];
};

INLINE i32x16 plus_group(i32x16 sums, line_t w, const int8_t *x, uint32_t bits) {
    int32_t codes;
    __builtin_memcpy(&codes, x, sizeof codes);
    line_t unsigned_codes = bits == 8 ? w ^ 0x80 : w;
    __m512i before = __builtin_bit_cast(__m512i, sums);
    __m512i weights = __builtin_bit_cast(__m512i, unsigned_codes);
    return __builtin_bit_cast(i32x16,
                              _mm512_dpbusd_epi32(before, weights, _mm512_set1_epi32(codes)));
}

INLINE void accumulate(struct sums *sums, struct codes w, const int8_t *x, size_t stride,
                       size_t tokens, uint32_t bits) {
    UNROLLED for (size_t g = 0; g < GROUPS; g++) {
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            const int8_t *codes = x + t * stride + g * GROUP;
            sums->of[t][g % 2] = plus_group(sums->of[t][g % 2], group_of(w, g), codes, bits);
        }
    }
}

INLINE i32x16 total(const struct sums *sums, size_t token, size_t tokens) {
    (void)tokens;
    return sums->of[token][0] + sums->of[token][1];
}

#include "shared/product.h"

const struct kernels avx512_vnni_kernels = KERNELS("avx512-vnni");
