// From logits to weights, which are probabilities that are not yet divided by their sum.
//
// No function of libm is called, so the bits are the same on every system.
#pragma once

#include "base/libc.h"

// Logits are taken in blocks of this many. An array of weights is a whole number of blocks long.
enum { BLOCK = 64 };

// Writes the largest logit of each block, and returns the first largest token, or -1 for a NaN.
int32_t find_peaks(const float *logits, size_t count, float *peaks);
// Writes e to the power of each (logit - largest) / temperature, and returns their sum.
double weigh(const float *logits, size_t count, float largest, double temperature, float *weights);
// The number is finite, and at least 1.
double natural_log(double number);
