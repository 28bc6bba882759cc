// The multiply-adds of the sets that use Arm's sdot, which sums four byte products.
#pragma once

#include "quarters.h"

enum { TOKENS = 4 };

struct sums {
    int32x4_t of[TOKENS][4];
};

INLINE void accumulate(struct sums *sums, const struct operands *of) {
    add_dot_products(sums->of, of);
}

INLINE i32x16 total(const struct sums *sums, const struct operands *of, size_t tile, size_t token) {
    (void)of, (void)tile;
    return joined(sums->of[token]);
}
