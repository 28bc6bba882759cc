// Arm with smmla, which multiplies two tokens by two rows over eight columns. One token uses sdot.
#include "shared/quarters.h"

enum { TOKENS = 4, OFFSET_8 = 0, SIGNED = 1 };

// For two tokens and two rows, a register has the first token's sums and then the second's.
struct sums {
    int32x4_t of[TOKENS / 2][8];
};

// Puts each row's eight codes side by side. A tile is arranged once for all of its tokens.
INLINE void arrange(line_t groups[2]) {
    union quarters first = {groups[0]};
    union quarters second = {groups[1]};
    union quarters rows[2];
    UNROLLED for (size_t q = 0; q < 4; q++) {
        rows[q / 2].words[q % 2 * 2] = vzip1q_s32(first.words[q], second.words[q]);
        rows[q / 2].words[q % 2 * 2 + 1] = vzip2q_s32(first.words[q], second.words[q]);
    }
    groups[0] = rows[0].line;
    groups[1] = rows[1].line;
}
#define ARRANGE arrange

INLINE void accumulate(struct sums *sums, struct codes w, const int8_t *x, size_t stride,
                       size_t tokens, uint32_t bits) {
    (void)bits;
    if (tokens == 1) {
        add_dot_products((int32x4_t(*)[4])sums->of, w, x, stride, 1);
        return;
    }
    UNROLLED for (size_t g = 0; g < GROUPS; g += 2, x += STEP / 2) {
        union quarters rows[2] = {{group_of(w, g)}, {group_of(w, g + 1)}};
        UNROLLED for (size_t t = 0; t < tokens; t += 2) {
            int8x16_t two = vcombine_s8(vld1_s8(x + t * stride), vld1_s8(x + (t + 1) * stride));
            UNROLLED for (size_t r = 0; r < 8; r++) {
                sums->of[t / 2][r] = vmmlaq_s32(sums->of[t / 2][r], two, rows[r / 4].codes[r % 4]);
            }
        }
    }
}

INLINE i32x16 total(const struct sums *sums, size_t token, size_t tokens) {
    if (tokens == 1) {
        return joined(sums->of[0]);
    }
    int32x4_t rows[4];
    UNROLLED for (size_t q = 0; q < 4; q++) {
        int64x2_t low = vreinterpretq_s64_s32(sums->of[token / 2][2 * q]);
        int64x2_t high = vreinterpretq_s64_s32(sums->of[token / 2][2 * q + 1]);
        rows[q] = vreinterpretq_s32_s64(token % 2 ? vzip2q_s64(low, high) : vzip1q_s64(low, high));
    }
    return joined(rows);
}

#include "shared/product.h"

const struct kernels neon_i8mm_kernels = KERNELS("neon-i8mm");
