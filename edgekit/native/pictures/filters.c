#include "filters.h"

#include "bundle/bundle.h"

static const double PI = 3.14159265358979323846;

struct filter {
    const char *name;
    // The weight at a distance in pixels. It is NULL for the filter that takes the nearest pixel.
    double (*weight)(double distance);
    double radius;
};

// Returns sin(pi x) for a small x. The runtime links no libm, whose bits differ between systems.
static double sin_pi(double x) {
    int turns = (int)(x < 0 ? x - 0.5 : x + 0.5);
    double angle = (x - turns) * PI;
    double series = 1;
    for (int power = 23; power > 1; power -= 2) {
        series = 1 - series * (angle * angle / (power * (power - 1)));
    }
    return turns % 2 ? -angle * series : angle * series;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin_pi(x) / (x * PI);
}

static double box(double x) {
    return x > -0.5 && x <= 0.5;
}

static double triangle(double x) {
    return MAX(1 - __builtin_fabs(x), 0);
}

// Pillow has the window's two constants as floats, and a peak of exactly 1.
static double hamming(double x) {
    if (x == 0 || __builtin_fabs(x) >= 1) {
        return x == 0;
    }
    return sinc(x) * ((double)0.54F + (double)0.46F * sin_pi(x + 0.5));
}

// This is Keys' cubic with a = -0.5.
static double cubic(double distance) {
    double x = __builtin_fabs(distance);
    if (x < 1) {
        return (1.5 * x - 2.5) * x * x + 1;
    }
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

static double lanczos(double x) {
    return __builtin_fabs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct filter FILTERS[] = {
    {"nearest", NULL, 0},    {"box", box, 0.5},     {"bilinear", triangle, 1},
    {"hamming", hamming, 1}, {"bicubic", cubic, 2}, {"lanczos", lanczos, 3},
};

const struct filter *filter_in(scope *s, const json *record) {
    const char *name = text_in(s, record, "filter");
    for (size_t n = 0; n < COUNT_OF(FILTERS); n++) {
        if (equal(name, FILTERS[n].name)) {
            return &FILTERS[n];
        }
    }
    lacks_key(s, "filter");
}

static const struct taps *nearest_taps(scope *s, uint32_t from, uint32_t to) {
    static const int32_t WHOLE = 1 << WEIGHT_BITS;
    struct taps *taps = NEW_ARRAY(s, struct taps, to);
    double step = (double)from / to;
    // Pillow adds up its steps, and their rounding decides a centre that lies between two pixels.
    double centre = step / 2;
    for (size_t n = 0; n < to; n++) {
        taps[n] = (struct taps){MIN((uint32_t)centre, from - 1), 1, &WHOLE};
        centre += step;
    }
    return taps;
}

static const int32_t *in_fixed_point(scope *s, const double *weights, size_t count) {
    double total = 0;
    for (size_t n = 0; n < count; n++) {
        total += weights[n];
    }
    int32_t *fixed = NEW_ARRAY(s, int32_t, count);
    for (size_t n = 0; total != 0 && n < count; n++) {
        double share = weights[n] / total * (1 << WEIGHT_BITS);
        fixed[n] = (int32_t)(share < 0 ? share - 0.5 : share + 0.5);
    }
    return fixed;
}

const struct taps *taps_of(scope *s, const struct filter *filter, uint32_t from, uint32_t to) {
    if (!filter->weight) {
        return nearest_taps(s, from, to);
    }
    double step = (double)from / to;
    // A filter is widened to shrink a picture, so that every old pixel counts.
    double widening = MAX(step, 1);
    double radius = filter->radius * widening;
    struct taps *taps = NEW_ARRAY(s, struct taps, to);
    double *weights = NEW_ARRAY(s, double, MIN((size_t)(2 * radius) + 2, from));
    for (uint32_t n = 0; n < to; n++) {
        double centre = (n + 0.5) * step;
        uint32_t first = (uint32_t)MAX(centre - radius + 0.5, 0);
        uint32_t count = MIN((uint32_t)(centre + radius + 0.5), from) - first;
        for (uint32_t tap = 0; tap < count; tap++) {
            weights[tap] = filter->weight((first + tap - centre + 0.5) * (1 / widening));
        }
        taps[n] = (struct taps){first, count, in_fixed_point(s, weights, count)};
    }
    return taps;
}
