// x86 with AVX2, FMA and F16C.
#include "shared/halves.h"

enum { OFFSET_8 = 0, SUMS_IN_16_BITS = 1 };

// Without this, the compiler reorders the sums, and runs out of registers.
INLINE __m256i settled(__m256i sums) {
    __asm__ volatile("" : "+x"(sums));
    return sums;
}

// vpmaddubsw adds two products in 16 bits, and wants one side unsigned. A full 8-bit code gives its
// sign to the activation. Up to 7 bits are unsigned already.
INLINE __m256i pairs_of(const struct operands *of, __m256i weights, __m256i codes) {
    if (of->form == FOR_POSITIVE_TOKENS) {
        return _mm256_maddubs_epi16(codes, weights);
    }
    if (of->bits == 8) {
        return _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(codes, weights));
    }
    return _mm256_maddubs_epi16(weights, codes);
}

INLINE void accumulate(struct sums *sums, const struct operands *of) {
    // The fewer bits, the more groups can be added up in 16 bits before they are widened.
    size_t groups = of->bits <= 5 ? 4 : of->bits == 6 ? 2 : 1;
    __m256i narrow[TOKENS][2];
    UNROLLED for (size_t g = 0; g < GROUPS; g++) {
        union halves weights = {group_of(of, 0, g)};
        UNROLLED for (size_t t = 0; t < of->tokens; t++) {
            __m256i codes = _mm256_set1_epi32(word_of(of, t, g));
            UNROLLED for (size_t h = 0; h < 2; h++) {
                __m256i pairs = pairs_of(of, weights.half[h], codes);
                narrow[t][h] = g % groups ? settled(_mm256_add_epi16(narrow[t][h], pairs)) : pairs;
                if ((g + 1) % groups == 0) {
                    __m256i wide = _mm256_madd_epi16(narrow[t][h], _mm256_set1_epi16(1));
                    sums->of[t][h] = settled(_mm256_add_epi32(sums->of[t][h], wide));
                }
            }
        }
    }
}

INLINE i32x16 total(const struct sums *sums, const struct operands *of, size_t tile, size_t token) {
    (void)of, (void)tile;
    return joined(sums->of[token]);
}

#include "shared/kernel_set.h"
#include "shared/pixel_floats.h"

const struct pixel_floats avx2_floats = PIXEL_FLOATS;
const struct kernels avx2_kernels = KERNELS("avx2", product, avx2_floats);
