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
    {"nearest", NULL, 0},      {"bicubic", cubic, 2}, {"linear", triangle, 1},
    {"bilinear", triangle, 1}, {"box", box, 0.5},     {"hamming", hamming, 1},
    {"lanczos", lanczos, 3},
};
const struct filter *const NEAREST = FILTERS, *const BICUBIC = FILTERS + 1;
const struct filter *const LINEAR = FILTERS + 2;

const struct filter *filter_in(scope *s, const json *record) {
    const char *name = text_in(s, record, "filter");
    for (size_t n = 0; n < COUNT_OF(FILTERS); n++) {
        if (equal(name, FILTERS[n].name)) {
            return &FILTERS[n];
        }
    }
    lacks_key(s, "filter");
}

struct taps copying_taps(uint32_t place) {
    static const int32_t WHOLE = 1 << WEIGHT_BITS;
    return (struct taps){place, 1, &WHOLE};
}

static void fill_nearest(struct taps *taps, uint32_t from, uint32_t to, struct stretch wanted) {
    double step = (double)from / to;
    // Pillow adds up its steps, and their rounding decides a centre that lies between two pixels.
    double centre = step / 2;
    for (size_t n = 0; n < wanted.end; n++) {
        if (n >= wanted.first) {
            *taps++ = copying_taps(MIN((uint32_t)centre, from - 1));
        }
        centre += step;
    }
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

struct side scaled_side(scope *s, const struct filter *filter, uint32_t from, uint32_t to,
                        struct stretch wanted) {
    uint32_t wanted_count = wanted.end - wanted.first;
    struct side side = {NEW_ARRAY(s, struct taps, wanted_count), wanted_count};
    if (!filter->weight || from == to) {
        fill_nearest(side.taps, from, to, wanted);
        return side;
    }
    double step = (double)from / to;
    // A filter is widened to shrink a picture, so that every old pixel counts.
    double widening = filter == LINEAR ? 1 : MAX(step, 1);
    double radius = filter->radius * widening;
    double *weights = NEW_ARRAY(s, double, MIN((size_t)(2 * radius) + 2, from));
    for (uint32_t n = 0; n < side.count; n++) {
        double centre = (wanted.first + n + 0.5) * step;
        uint32_t first = (uint32_t)MAX(centre - radius + 0.5, 0);
        uint32_t count = MIN((uint32_t)(centre + radius + 0.5), from) - first;
        for (uint32_t tap = 0; tap < count; tap++) {
            weights[tap] = filter->weight((first + tap - centre + 0.5) * (1 / widening));
        }
        side.taps[n] = (struct taps){first, count, in_fixed_point(s, weights, count)};
    }
    return side;
}

struct stretch reach_of(struct side side) {
    struct stretch reach = {UINT32_MAX, 0};
    for (const struct taps *taps = side.taps; taps < side.taps + side.count; taps++) {
        reach.first = MIN(reach.first, taps->first);
        reach.end = MAX(reach.end, taps->first + taps->count);
    }
    return reach;
}
