// A system's sine differs from another's in the last bit, so this one is a plain series.
#pragma once

static inline void sine_and_cosine(double angle, double *sine, double *cosine) {
    const double rounder = 6755399441055744.0;
    double turns = angle * 0.15915494309189535 + rounder - rounder;
    double rest = angle - turns * 6.283185243606567 - turns * 6.357301909411278e-08;
    double square = rest * rest;
    *sine = *cosine = 1;
    _Pragma("unroll") for (int n = 24; n > 0; n -= 2) {
        *sine = 1 - *sine * square * (1.0 / (n * (n + 1)));
        *cosine = 1 - *cosine * square * (1.0 / (n * (n - 1)));
    }
    *sine *= rest;
}
