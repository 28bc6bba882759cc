// A line as two of x86's 256-bit registers, each with eight rows.
#pragma once

#include "lines.h"
#include <immintrin.h>

enum { TILES = 1, TOKENS = 4, STREAMS = 2, PANEL = 4, SIGNED = 0 };

union halves {
    line_t line;
    i32x16 sums;
    __m256i half[2];
};

struct sums {
    __m256i of[TOKENS][2];
};

INLINE i32x16 joined(const __m256i sums[2]) {
    return (union halves){.half = {sums[0], sums[1]}}.sums;
}

INLINE void start_sum(struct sums *sums, size_t token, i32x16 value) {
    __builtin_memcpy(sums->of[token], &value, sizeof value);
}
#define START_SUM(sums, tile, token, value) start_sum(sums, token, value)
