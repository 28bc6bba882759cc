// Arm with sdot, which sums four byte products: the Cortex-A55, the Cortex-A76 and later.
#include "shared/quarters.h"

enum { TOKENS = 4, OFFSET_8 = 0, SIGNED = 1 };

struct sums {
    int32x4_t of[TOKENS][4];
};

INLINE void accumulate(struct sums *sums, struct codes w, const int8_t *x, size_t stride,
                       size_t tokens, uint32_t bits) {
    (void)bits;
    add_dot_products(sums->of, w, x, stride, tokens);
}

INLINE i32x16 total(const struct sums *sums, size_t token, size_t tokens) {
    (void)tokens;
    return joined(sums->of[token]);
}

#include "shared/product.h"

const struct kernels neon_dotprod_kernels = KERNELS("neon-dotprod");
