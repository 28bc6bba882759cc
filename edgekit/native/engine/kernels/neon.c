// Any 64-bit Arm, such as the Cortex-A53 and the Cortex-A72 of a Raspberry Pi 4.
#include "shared/quarters.h"

enum { TOKENS = 2, STREAMS = 2, PANEL = TOKENS };

// Each register has two rows, with two partial sums for each.
struct sums {
    int32x4_t of[TOKENS][8];
};

// Two products fit in 16 bits, as no activation is -128.
INLINE void add_two_groups(struct sums *sums, const struct operands *of, size_t group) {
    union quarters first = {group_of(of, 0, group)};
    union quarters second = {group_of(of, 0, group + 1)};
    UNROLLED for (size_t q = 0; q < 4; q++) {
        UNROLLED for (size_t t = 0; t < of->tokens; t++) {
            int8x16_t early = vreinterpretq_s8_s32(vdupq_n_s32(word_of(of, t, group)));
            int8x16_t late = vreinterpretq_s8_s32(vdupq_n_s32(word_of(of, t, group + 1)));
            int16x8_t low = vmull_s8(vget_low_s8(first.codes[q]), vget_low_s8(early));
            int16x8_t high = vmull_high_s8(first.codes[q], early);
            low = vmlal_s8(low, vget_low_s8(second.codes[q]), vget_low_s8(late));
            high = vmlal_high_s8(high, second.codes[q], late);
            sums->of[t][2 * q] = vpadalq_s16(sums->of[t][2 * q], low);
            sums->of[t][2 * q + 1] = vpadalq_s16(sums->of[t][2 * q + 1], high);
        }
    }
}

INLINE void accumulate(struct sums *sums, const struct operands *of) {
    add_two_groups(sums, of, 0);
    add_two_groups(sums, of, 2);
}

INLINE i32x16 total(const struct sums *sums, const struct operands *of, size_t tile, size_t token) {
    (void)of, (void)tile;
    int32x4_t rows[4];
    UNROLLED for (size_t q = 0; q < 4; q++) {
        rows[q] = vpaddq_s32(sums->of[token][2 * q], sums->of[token][2 * q + 1]);
    }
    return joined(rows);
}

#include "shared/kernel_set.h"
#include "shared/pixel_floats.h"

const struct pixel_floats neon_floats = PIXEL_FLOATS;
const struct kernels neon_kernels = KERNELS("neon", product, neon_floats);
