// The instructions that work on one token.
#pragma once

#include "vector.h"

INLINE float inverse_rms(const float *x, size_t width, float mean, float epsilon) {
    f32x16 squares = {0};
    for (size_t i = 0; i < width; i += LANES) {
        f32x16 centred = load_some(x + i, width - i) - mean;
        centred = where(lanes_from((uint32_t)i) < (int32_t)width, centred, splat(0.0F));
        squares = fused(centred, centred, squares);
    }
    return 1.0F / __builtin_sqrtf(sum_lanes(squares) / (float)width + epsilon);
}

static void rms_norm(struct row_operands at, size_t width, size_t runs, float epsilon) {
    for (size_t start = 0; start < runs * width; start += width) {
        float factor = inverse_rms(at.a + start, width, 0.0F, epsilon);
        for (size_t i = 0; i < width; i += LANES) {
            f32x16 unit = load_some(at.a + start + i, width - i) * factor;
            store_some(at.out + start + i, unit * load_some(at.b + i, width - i), width - i);
        }
    }
}

static void layer_norm(struct row_operands at, size_t width, float epsilon) {
    f32x16 sums = {0};
    for (size_t i = 0; i < width; i += LANES) {
        sums += load_some(at.a + i, width - i);
    }
    float mean = sum_lanes(sums) / (float)width;
    float factor = inverse_rms(at.a, width, mean, epsilon);
    for (size_t i = 0; i < width; i += LANES) {
        size_t left = width - i;
        f32x16 unit = (load_some(at.a + i, left) - mean) * factor;
        f32x16 gain = load_some(at.b + i, left);
        store_some(at.out + i, fused(unit, gain, load_some(at.c + i, left)), left);
    }
}

// The normal distribution's integral, within 1e-7: formula 26.2.17 of Abramowitz and Stegun.
INLINE f32x16 normal_share(f32x16 x) {
    const float factors[] = {-0.726576013F, 0.710706871F, -0.142248368F, 0.127414796F};
    f32x16 t = 1.0F / fused((f32x16)((i32x16)x & INT32_MAX), splat(0.2316419F), splat(1.0F));
    f32x16 sum = splat(0.530702714F);
    UNROLLED for (size_t n = 0; n < 4; n++) {
        sum = fused(sum, t, splat(factors[n]));
    }
    f32x16 tail = sum * t * exponential(x * x * -0.5F);
    return where(x < 0.0F, tail, 1.0F - tail);
}

INLINE f32x16 silu(f32x16 x) {
    return x / (1.0F + exponential(-x));
}

INLINE f32x16 gelu_by_tanh(f32x16 x) {
    return x / (1.0F + exponential(x * fused(x * x, splat(-0.0713548163F), splat(-1.59576912F))));
}

INLINE void some_values(enum kind kind, struct row_operands at, size_t i, size_t count,
                        float number) {
    f32x16 x = load_some(at.a + i, count);
    if (kind == ADD) {
        x += load_some(at.b + i, count);
    } else if (kind == MULTIPLY) {
        x *= load_some(at.b + i, count);
    } else if (kind == SCALE) {
        x *= number;
    } else if (kind == SILU) {
        x = silu(x);
    } else if (kind == RELU2) {
        x = where(x < 0.0F, splat(0.0F), x * x);
    } else if (kind == GELU_ERF) {
        x *= normal_share(x);
    } else if (kind == GELU) {
        x = gelu_by_tanh(x);
    } else {
        x = hyperbolic_tangent(x);
    }
    store_some(at.out + i, x, count);
}

INLINE void each_value(enum kind kind, struct row_operands at, size_t width, float number) {
    size_t i = 0;
    for (; i + LANES <= width; i += LANES) {
        some_values(kind, at, i, LANES, number);
    }
    if (i < width) {
        some_values(kind, at, i, width - i, number);
    }
}

// Four rows at a time keep the multipliers busy. Past the end, the last row is computed again.
INLINE void mix_columns(struct row_operands at, size_t rows, size_t inner, size_t columns,
                        size_t count) {
    for (size_t first = 0; first < rows; first += 4) {
        size_t row[4];
        UNROLLED for (size_t r = 0; r < 4; r++) {
            row[r] = first + r < rows ? first + r : rows - 1;
        }
        f32x16 sums[4] = {0};
        for (size_t k = 0; k < inner; k++) {
            f32x16 b = load_some(at.b + k * columns, count);
            UNROLLED for (size_t r = 0; r < 4; r++) {
                sums[r] = fused(splat(at.a[row[r] * inner + k]), b, sums[r]);
            }
        }
        UNROLLED for (size_t r = 0; r < 4; r++) {
            store_some(at.out + row[r] * columns, sums[r], count);
        }
    }
}

static void mix(struct row_operands at, size_t rows, size_t inner, size_t columns) {
    size_t left = columns;
    for (; left >= LANES; left -= LANES, at.b += LANES, at.out += LANES) {
        mix_columns(at, rows, inner, columns, LANES);
    }
    if (left) {
        mix_columns(at, rows, inner, columns, left);
    }
}

// Lanes whose index has the bit `distance` get their partner less themselves, and the others the
// sum.
#define BUTTERFLY(x, distance)                                                                     \
    fused(x, where((lanes_from(0) & (distance)) != 0, splat(-1.0F), splat(1.0F)),                  \
          PARTNERS(x, distance))

// Turns `count` vectors, which lie in registers meanwhile.
INLINE void turn_vectors(float *out, const float *a, size_t count, float factor) {
    f32x16 x[4];
    UNROLLED for (size_t n = 0; n < count; n++) {
        x[n] = load(a + n * LANES) * factor;
        x[n] = BUTTERFLY(x[n], 1);
        x[n] = BUTTERFLY(x[n], 2);
        x[n] = BUTTERFLY(x[n], 4);
        x[n] = BUTTERFLY(x[n], 8);
    }
    UNROLLED for (size_t distance = 1; distance < count; distance *= 2) {
        UNROLLED for (size_t n = 0; n < count; n++) {
            if (n & distance) {
                f32x16 earlier = x[n - distance];
                x[n - distance] = earlier + x[n];
                x[n] = earlier - x[n];
            }
        }
    }
    UNROLLED for (size_t n = 0; n < count; n++) {
        store(out + n * LANES, x[n]);
    }
}

static void hadamard(float *out, const float *a, size_t width, size_t runs, float factor) {
    size_t first = MIN(width, (size_t)4 * LANES);
    for (size_t i = 0; i < runs * width; i += first) {
        first == LANES               ? turn_vectors(out + i, a + i, 1, factor)
        : first == 2 * (size_t)LANES ? turn_vectors(out + i, a + i, 2, factor)
                                     : turn_vectors(out + i, a + i, 4, factor);
    }
    for (size_t distance = first; distance < width; distance *= 2) {
        for (size_t start = 0; start < runs * width; start += 2 * distance) {
            for (float *x = out + start; x < out + start + distance; x += LANES) {
                f32x16 earlier = load(x);
                f32x16 later = load(x + distance);
                store(x, earlier + later);
                store(x + distance, earlier - later);
            }
        }
    }
}

static void rotate(struct row_operands at, size_t head_dim, size_t heads, size_t pairs) {
    for (size_t start = 0; start < heads * head_dim; start += head_dim) {
        const float *head = at.a + start;
        for (size_t i = 0; i < pairs; i += LANES) {
            size_t left = pairs - i;
            f32x16 first = load_some(head + i, left);
            f32x16 second = load_some(head + pairs + i, left);
            f32x16 cosine = load_some(at.b + i, left);
            f32x16 sine = load_some(at.b + pairs + i, left);
            store_some(at.out + start + i, fused(first, cosine, -(second * sine)), left);
            store_some(at.out + start + pairs + i, fused(second, cosine, first * sine), left);
        }
        for (size_t i = 2 * pairs; i < head_dim; i++) {
            at.out[start + i] = head[i];
        }
    }
}

INLINE f32x16 sigmoid(f32x16 x) {
    return 1.0F / (1.0F + exponential(-x));
}

// The delta rule has its strengths before its steps. Without it, the step is the strength.
static void gates(struct row_operands at, size_t heads, size_t is_delta) {
    for (size_t i = 0; i < heads; i += LANES) {
        size_t left = heads - i;
        f32x16 control = load_some(at.a + is_delta * heads + i, left);
        f32x16 step = softplus(control + load_some(at.b + i, left));
        f32x16 strength = is_delta ? sigmoid(load_some(at.a + i, left)) : step;
        store_some(at.out + i, exponential(-step * load_some(at.b + heads + i, left)), left);
        store_some(at.out + heads + i, strength, left);
        store_some(at.out + 2 * heads + i, load_some(at.b + 2 * heads + i, left), left);
    }
}

// Of equal scores, the first wins.
static void choose(struct row_operands at, size_t experts, size_t chosen, enum sharing sharing,
                   float factor) {
    float scores[MOST_EXPERTS] = {0};
    for (size_t i = 0; i < experts; i += LANES) {
        f32x16 logits = load_some(at.a + i, experts - i);
        f32x16 plain = sharing == SOFTMAX ? logits : sigmoid(logits);
        store(scores + i, plain + load_some(at.b + i, experts - i));
    }
    float *shares = at.out + chosen;
    float highest = 0;
    float sum = sharing == SOFTMAX ? 0 : 1e-6F;
    for (size_t n = 0; n < chosen; n++) {
        size_t best = 0;
        for (size_t i = 1; i < experts; i++) {
            best = scores[i] > scores[best] ? i : best;
        }
        scores[best] = -__builtin_inff();
        highest = n ? highest : at.a[best];
        f32x16 logit = splat(at.a[best]);
        at.out[n] = (float)best;
        shares[n] = (sharing == SOFTMAX ? exponential(logit - highest) : sigmoid(logit))[0];
        sum += shares[n];
    }
    for (size_t n = 0; n < chosen; n++) {
        shares[n] = (sharing == SIGMOID ? shares[n] : shares[n] / sum) * factor;
    }
}

static void row(const struct instruction *instruction, struct row_operands at) {
    const uint32_t *size = instruction->size;
    float number = instruction->number;
    // clang-format off
    switch (instruction->kind) {
    case RMS_NORM: rms_norm(at, size[0], size[1], number); break;
    case LAYER_NORM: layer_norm(at, size[0], number); break;
    case ADD: each_value(ADD, at, size[0], number); break;
    case MULTIPLY: each_value(MULTIPLY, at, size[0], number); break;
    case SCALE: each_value(SCALE, at, size[0], number); break;
    case SILU: each_value(SILU, at, size[0], number); break;
    case GELU: each_value(GELU, at, size[0], number); break;
    case TANH: each_value(TANH, at, size[0], number); break;
    case RELU2: each_value(RELU2, at, size[0], number); break;
    case GELU_ERF: each_value(GELU_ERF, at, size[0], number); break;
    case CHOOSE: choose(at, size[0], size[1], size[2], number); break;
    case MIX: mix(at, size[0], size[1], size[2]); break;
    case HADAMARD: hadamard(at.out, at.a, size[0], size[1], number); break;
    case GATES: gates(at, size[0], size[1]); break;
    default: rotate(at, size[0], size[1], size[2]); break;
    }
    // clang-format on
}
