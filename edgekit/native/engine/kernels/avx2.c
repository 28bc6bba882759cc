// x86 with AVX2, FMA and F16C.
#include "shared/lines.h"
#include <immintrin.h>

enum { TOKENS = 4, OFFSET_8 = 0, SIGNED = 0 };

union halves {
    line_t line;
    i32x16 sums;
    __m256i half[2];
};

struct sums {
    __m256i of[TOKENS][2];
};

INLINE __m256i four_codes(const int8_t *x) {
    int32_t codes;
    __builtin_memcpy(&codes, x, sizeof codes);
    return _mm256_set1_epi32(codes);
}

// Without this, the compiler reorders the sums, and runs out of registers.
INLINE __m256i settled(__m256i sums) {
    __asm__ volatile("" : "+x"(sums));
    return sums;
}

// vpmaddubsw adds two products in 16 bits, and wants one side unsigned. A full 8-bit code gives its
// sign to the activation. Up to 7 bits are unsigned already.
INLINE __m256i pairs_of(__m256i weights, __m256i codes, uint32_t bits) {
    if (bits == 8) {
        return _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(codes, weights));
    }
    return _mm256_maddubs_epi16(weights, codes);
}

INLINE void accumulate(struct sums *sums, struct codes w, const int8_t *x, size_t stride,
                       size_t tokens, uint32_t bits) {
    // The fewer bits, the more groups can be added up in 16 bits before they are widened.
    size_t groups = bits <= 5 ? 4 : bits == 6 ? 2 : 1;
    __m256i narrow[TOKENS][2];
    UNROLLED for (size_t g = 0; g < GROUPS; g++) {
        union halves weights = {group_of(w, g)};
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            __m256i codes = four_codes(x + t * stride + g * GROUP);
            UNROLLED for (size_t h = 0; h < 2; h++) {
                __m256i pairs = pairs_of(weights.half[h], codes, bits);
                narrow[t][h] = g % groups ? settled(_mm256_add_epi16(narrow[t][h], pairs)) : pairs;
                if ((g + 1) % groups == 0) {
                    __m256i wide = _mm256_madd_epi16(narrow[t][h], _mm256_set1_epi16(1));
                    sums->of[t][h] = settled(_mm256_add_epi32(sums->of[t][h], wide));
                }
            }
        }
    }
}

INLINE i32x16 total(const struct sums *sums, size_t token, size_t tokens) {
    (void)tokens;
    return (union halves){.half = {sums->of[token][0], sums->of[token][1]}}.sums;
}

#include "shared/product.h"

const struct kernels avx2_kernels = KERNELS("avx2");
