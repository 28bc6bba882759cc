// Arm with smmla, which multiplies two tokens by two rows over eight columns. One or two tokens use
// sdot.
#include "shared/quarters.h"

enum { TOKENS = 4, STREAMS = 2, PANEL = TOKENS };

// For two tokens and two rows, a register has the first token's sums and then the second's.
struct sums {
    int32x4_t of[TOKENS / 2][8];
};

// Puts each row's eight codes side by side.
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

// Arranging in registers pays only for all the tokens that they hold.
INLINE bool takes_pairs(const struct operands *of) {
    return of->form == UNPACKED || of->tokens == TOKENS;
}

INLINE void accumulate(struct sums *sums, const struct operands *of) {
    if (!takes_pairs(of)) {
        add_dot_products((int32x4_t(*)[4])sums->of, of);
        return;
    }
    UNROLLED for (size_t g = 0; g < GROUPS; g += 2) {
        line_t groups[2] = {group_of(of, 0, g), group_of(of, 0, g + 1)};
        if (of->form != UNPACKED) {
            arrange(groups);
        }
        union quarters rows[2] = {{groups[0]}, {groups[1]}};
        UNROLLED for (size_t t = 0; t < of->tokens; t += 2) {
            const int8_t *x = codes_of(of, t, g);
            int8x16_t two = of->tokens > 1 ? vld1q_s8(x) : vcombine_s8(vld1_s8(x), vdup_n_s8(0));
            UNROLLED for (size_t r = 0; r < 8; r++) {
                sums->of[t / 2][r] = vmmlaq_s32(sums->of[t / 2][r], two, rows[r / 4].codes[r % 4]);
            }
        }
    }
}

INLINE i32x16 total(const struct sums *sums, const struct operands *of, size_t tile, size_t token) {
    (void)tile;
    if (!takes_pairs(of)) {
        return joined(sums->of[token / 2] + token % 2 * 4);
    }
    int32x4_t rows[4];
    UNROLLED for (size_t q = 0; q < 4; q++) {
        int64x2_t low = vreinterpretq_s64_s32(sums->of[token / 2][2 * q]);
        int64x2_t high = vreinterpretq_s64_s32(sums->of[token / 2][2 * q + 1]);
        rows[q] = vreinterpretq_s32_s64(token % 2 ? vzip2q_s64(low, high) : vzip1q_s64(low, high));
    }
    return joined(rows);
}

#include "shared/kernel_set.h"

const struct kernels neon_i8mm_kernels = KERNELS("neon-i8mm", product, neon_floats);
