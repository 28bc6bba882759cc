// x86 with AVX-512 and its instruction for sums of four byte products.
#include "shared/lines.h"
#ifndef INTRINSICS // A test on an older CPU names an emulation of them.
#define INTRINSICS <immintrin.h>
#endif
#include INTRINSICS

enum { TILES = 3, TOKENS = 8, STREAMS = 3, PANEL = 8 };
enum { OFFSET_8 = 128, SIGNED = 0, SUMS_IN_16_BITS = 0 };

// A single token's odd groups take the sums of the second, so that one multiply-add need not wait
// for the one before.
struct sums {
    i32x16 of[TILES][TOKENS];
};

INLINE void accumulate(struct sums *sums, const struct operands *of) {
    UNROLLED for (size_t g = 0; g < GROUPS; g++) {
        __m512i weights[TILES];
        UNROLLED for (size_t n = 0; n < of->tiles; n++) {
            line_t codes = group_of(of, n, g);
            codes = of->form == PACKED && of->bits == 8 ? codes ^ OFFSET_8 : codes;
            weights[n] = __builtin_bit_cast(__m512i, codes);
        }
        UNROLLED for (size_t t = 0; t < of->tokens; t++) {
            __m512i x = _mm512_set1_epi32(word_of(of, t, g));
            UNROLLED for (size_t n = 0; n < of->tiles; n++) {
                i32x16 *sum = &sums->of[n][of->tokens == 1 ? g % 2 : t];
                __m512i before = __builtin_bit_cast(__m512i, *sum);
                *sum = __builtin_bit_cast(i32x16, of->form == FOR_POSITIVE_TOKENS
                                                      ? _mm512_dpbusd_epi32(before, x, weights[n])
                                                      : _mm512_dpbusd_epi32(before, weights[n], x));
            }
        }
    }
}

#define START_SUM(sums, tile, token, value) ((sums)->of[tile][token] = (value))

INLINE i32x16 total(const struct sums *sums, const struct operands *of, size_t tile, size_t token) {
    return of->tokens == 1 ? sums->of[tile][0] + sums->of[tile][1] : sums->of[tile][token];
}

#include "shared/kernel_set.h"
#include "shared/pixel_floats.h"

const struct pixel_floats avx512_floats = PIXEL_FLOATS;
const struct kernels avx512_vnni_kernels = KERNELS("avx512-vnni", product, avx512_floats);
