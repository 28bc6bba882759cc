#include "weights.h"

// Every processor that the runtime is built for has vectors of this width, or the compiler's loops.
enum { WIDTH = 4 };
typedef float floats __attribute__((vector_size(WIDTH * sizeof(float)), aligned(sizeof(float))));
typedef int32_t lanes __attribute__((vector_size(WIDTH * sizeof(int32_t))));

// Returns a block of logits. The last one is filled up in `spare` with tokens that cannot come.
static const floats *block_at(const float *logits, size_t count, size_t first, float spare[BLOCK]) {
    if (first + BLOCK <= count) {
        return (const floats *)(logits + first);
    }
    for (size_t n = 0; n < BLOCK; n++) {
        spare[n] = first + n < count ? logits[first + n] : -__builtin_inff();
    }
    return (const floats *)spare;
}

static floats larger(floats one, floats other) {
    lanes is_first = one > other;
    return (floats)(((lanes)one & is_first) | ((lanes)other & ~is_first));
}

int32_t find_peaks(const float *logits, size_t count, float *peaks) {
    float spare[BLOCK];
    lanes has_nan = {0};
    size_t best = 0;
    for (size_t block = 0; block * BLOCK < count; block++) {
        const floats *values = block_at(logits, count, block * BLOCK, spare);
        floats peak = values[0];
        for (size_t n = 0; n < BLOCK / WIDTH; n += 2) {
            peak = larger(peak, larger(values[n], values[n + 1]));
            // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
            has_nan |= (values[n] != values[n]) | (values[n + 1] != values[n + 1]);
        }
        peaks[block] = MAX(MAX(peak[0], peak[1]), MAX(peak[2], peak[3]));
        best = peaks[block] > peaks[best] ? block : best;
    }
    if (has_nan[0] | has_nan[1] | has_nan[2] | has_nan[3]) {
        return -1;
    }
    size_t token = best * BLOCK;
    while (logits[token] != peaks[best]) {
        token++;
    }
    return (int32_t)token;
}

// Returns e to powers of at most 0, to about seven digits. Below -80 that is 0.
static floats exponential(floats power) {
    const float rounder = 0x1.8p23F; // Adding it rounds to a whole number, in the low bits.
    lanes is_some = power > -80.0F;
    power = (floats)((lanes)power & is_some);
    floats shifted = power * 1.44269504F + rounder;
    floats doublings = shifted - rounder;
    floats rest = power - doublings * 0.693359375F + doublings * 2.12194440e-4F;
    floats series = rest * (1.0F / 720) + 1.0F / 120;
    series = ((series * rest + 1.0F / 24) * rest + 1.0F / 6) * rest + 0.5F;
    series = (series * rest + 1.0F) * rest + 1.0F;
    lanes scale = (((lanes)shifted + 127) & 0xFF) << 23;
    return (floats)((lanes)(series * (floats)scale) & is_some);
}

double weigh(const float *logits, size_t count, float largest, double temperature, float *weights) {
    float spare[BLOCK];
    float sharpness = (float)(1 / MAX(MIN(temperature, 1e30), 1e-30));
    double total = 0;
    for (size_t first = 0; first < count; first += BLOCK) {
        const floats *values = block_at(logits, count, first, spare);
        floats sum = {0};
        for (size_t n = 0; n < BLOCK / WIDTH; n++) {
            sum += ((floats *)(weights + first))[n] =
                exponential((values[n] - largest) * sharpness);
        }
        total += (double)sum[0] + sum[1] + sum[2] + sum[3];
    }
    return total;
}

double natural_log(double number) {
    int halvings = 0;
    for (; number > 1.4142135623730951; halvings++) {
        number /= 2;
    }
    double ratio = (number - 1) / (number + 1);
    double series = 0;
    for (int odd = 21; odd > 0; odd -= 2) {
        series = series * ratio * ratio + 1.0 / odd;
    }
    return 2 * ratio * series + halvings * 0.6931471805599453;
}
