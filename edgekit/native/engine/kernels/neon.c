// Any 64-bit Arm, such as the Cortex-A53 and the Cortex-A72 of a Raspberry Pi 4.
#include "shared/quarters.h"

enum { TOKENS = 2, OFFSET_8 = 0, SIGNED = 1 };

// Each register has two rows, with two partial sums for each.
struct sums {
    int32x4_t of[TOKENS][8];
};

INLINE int8x16_t four_codes(const int8_t *x) {
    int32_t codes;
    __builtin_memcpy(&codes, x, sizeof codes);
    return vreinterpretq_s8_s32(vdupq_n_s32(codes));
}

// Two products fit in 16 bits, as no activation is -128.
INLINE void add_two_groups(struct sums *sums, struct codes w, const int8_t *x, size_t stride,
                           size_t tokens) {
    union quarters first = {group_of(w, 0)};
    union quarters second = {group_of(w, 1)};
    UNROLLED for (size_t q = 0; q < 4; q++) {
        UNROLLED for (size_t t = 0; t < tokens; t++) {
            int8x16_t early = four_codes(x + t * stride);
            int8x16_t late = four_codes(x + t * stride + GROUP);
            int16x8_t low = vmull_s8(vget_low_s8(first.codes[q]), vget_low_s8(early));
            int16x8_t high = vmull_high_s8(first.codes[q], early);
            low = vmlal_s8(low, vget_low_s8(second.codes[q]), vget_low_s8(late));
            high = vmlal_high_s8(high, second.codes[q], late);
            sums->of[t][2 * q] = vpadalq_s16(sums->of[t][2 * q], low);
            sums->of[t][2 * q + 1] = vpadalq_s16(sums->of[t][2 * q + 1], high);
        }
    }
}

INLINE void accumulate(struct sums *sums, struct codes w, const int8_t *x, size_t stride,
                       size_t tokens, uint32_t bits) {
    (void)bits;
    add_two_groups(sums, w, x, stride, tokens);
    w.first_group += 2;
    add_two_groups(sums, w, x + STEP / 2, stride, tokens);
}

INLINE i32x16 total(const struct sums *sums, size_t token, size_t tokens) {
    (void)tokens;
    int32x4_t rows[4];
    UNROLLED for (size_t q = 0; q < 4; q++) {
        rows[q] = vpaddq_s32(sums->of[token][2 * q], sums->of[token][2 * q + 1]);
    }
    return joined(rows);
}

#include "shared/product.h"

const struct kernels neon_kernels = KERNELS("neon");
