// A line as Arm's four registers, each with four rows.
#pragma once

#include "lines.h"
#include <arm_neon.h>

enum { TILES = 1, OFFSET_8 = 0, SIGNED = 1, SUMS_IN_16_BITS = 0 };

union quarters {
    line_t line;
    i32x16 sums;
    int8x16_t codes[4];
    int32x4_t words[4];
};

#ifdef __ARM_FEATURE_DOTPROD
// Eight columns at a time leave registers for the sums of several tokens.
INLINE void add_dot_products(int32x4_t sums[][4], const struct operands *of) {
    UNROLLED for (size_t g = 0; g < GROUPS; g += 2) {
        union quarters first = {group_of(of, 0, g)};
        union quarters second = {group_of(of, 0, g + 1)};
        UNROLLED for (size_t t = 0; t < of->tokens; t++) {
            int8x8_t codes = vld1_s8(codes_of(of, t, g));
            UNROLLED for (size_t q = 0; q < 4; q++) {
                sums[t][q] = vdotq_lane_s32(sums[t][q], first.codes[q], codes, 0);
            }
            UNROLLED for (size_t q = 0; q < 4; q++) {
                sums[t][q] = vdotq_lane_s32(sums[t][q], second.codes[q], codes, 1);
            }
        }
    }
}
#endif

INLINE i32x16 joined(const int32x4_t sums[4]) {
    return (union quarters){.words = {sums[0], sums[1], sums[2], sums[3]}}.sums;
}
