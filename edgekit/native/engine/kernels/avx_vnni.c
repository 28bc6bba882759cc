// x86 with AVX2 and the 256-bit instruction for sums of four byte products, as Intel's small cores.
#include "shared/halves.h"

enum { OFFSET_8 = 128, SUMS_IN_16_BITS = 0 };

// A single token's odd groups take the sums of the second, so that one multiply-add need not wait
// for the one before.
INLINE void accumulate(struct sums *sums, const struct operands *of) {
    UNROLLED for (size_t g = 0; g < GROUPS; g++) {
        line_t codes = group_of(of, 0, g);
        union halves weights = {of->form == PACKED && of->bits == 8 ? codes ^ OFFSET_8 : codes};
        UNROLLED for (size_t t = 0; t < of->tokens; t++) {
            __m256i x = _mm256_set1_epi32(word_of(of, t, g));
            UNROLLED for (size_t h = 0; h < 2; h++) {
                __m256i *sum = &sums->of[of->tokens == 1 ? g % 2 : t][h];
                *sum = of->form == FOR_POSITIVE_TOKENS
                           ? _mm256_dpbusd_avx_epi32(*sum, x, weights.half[h])
                           : _mm256_dpbusd_avx_epi32(*sum, weights.half[h], x);
            }
        }
    }
}

INLINE i32x16 total(const struct sums *sums, const struct operands *of, size_t tile, size_t token) {
    (void)tile;
    return of->tokens == 1 ? joined(sums->of[0]) + joined(sums->of[1]) : joined(sums->of[token]);
}

#include "shared/kernel_set.h"

const struct kernels avx_vnni_kernels = KERNELS("avx-vnni", product, avx2_floats);
