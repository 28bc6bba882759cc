// One token of a recurrence. models_zoo/edgekit_zoo/blocks/recurrence.py has the equations.
#pragma once

#include "rows.h"

// Sums over a state's rows go into this many vectors in turn, so that none waits for the last.
enum { CHAINS = 4 };

INLINE f32x16 sum_chains(const f32x16 *sums) {
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Adds a row of the state, times the weight of that row, to `sum`. With `written`, it first updates
// the row.
INLINE f32x16 visit(struct recurrence r, size_t row, const float *weights, const f32x16 *written,
                    f32x16 sum) {
    float *place = r.state + row * r.count;
    f32x16 state = load_some(place, r.count);
    if (written) {
        state = fused(splat(r.key[row]), *written, state * r.decay);
        store_some(place, state, r.count);
    }
    return fused(splat(weights[row]), state, sum);
}

INLINE f32x16 weigh_rows(struct recurrence r, const float *weights, const f32x16 *written) {
    f32x16 sums[CHAINS] = {0};
    size_t row = 0;
    for (; row + CHAINS <= r.key_dim; row += CHAINS) {
        UNROLLED for (size_t n = 0; n < CHAINS; n++) {
            sums[n] = visit(r, row + n, weights, written, sums[n]);
        }
    }
    for (; row < r.key_dim; row++) {
        sums[0] = visit(r, row, weights, written, sums[0]);
    }
    return sum_chains(sums);
}

INLINE void recur_columns(struct recurrence r) {
    f32x16 value = load_some(r.value, r.count);
    f32x16 written = value * r.strength;
    float query_factor = 1.0F;
    if (r.is_delta) {
        float size = (float)r.key_dim;
        float epsilon = 1e-6F / size;
        float key_factor = inverse_rms(r.key, r.key_dim, 0.0F, epsilon) / __builtin_sqrtf(size);
        query_factor = inverse_rms(r.query, r.key_dim, 0.0F, epsilon) / size;
        f32x16 recalled = weigh_rows(r, r.key, NULL) * (r.decay * key_factor);
        written = (value - recalled) * (r.strength * key_factor);
    }
    f32x16 read = weigh_rows(r, r.query, &written) * query_factor;
    store_some(r.out, fused(value, splat(r.skip), read), r.count);
}

static void recur(const struct recurrence *given) {
    struct recurrence r = *given;
    if (r.count >= LANES) {
        r.count = LANES; // As a constant, it takes the checks out of the loops.
        recur_columns(r);
    } else {
        recur_columns(r);
    }
}
