// Pooling and resizing. They are a small share of any model, so one plain version serves all CPUs.
#include "running.h"

// Windows are pooled for so many channels at a time.
enum { POOLED = 4 * LANES };

// The rows or columns of a window that lie in the picture.
struct span {
    size_t first, end;
};

static struct span span_of(size_t n, uint32_t stride, uint32_t before, uint32_t window,
                           uint32_t size) {
    int64_t start = (int64_t)n * stride - before;
    int64_t first = MIN(MAX(start, (int64_t)0), (int64_t)size);
    return (struct span){(size_t)first, (size_t)MAX(MIN(start + window, (int64_t)size), first)};
}

static void join(float *restrict pooled, const float *x, size_t count, bool is_largest) {
    if (is_largest) {
        for (size_t c = 0; c < count; c++) {
            pooled[c] = x[c] > pooled[c] || __builtin_isnan(x[c]) ? x[c] : pooled[c];
        }
    } else {
        for (size_t c = 0; c < count; c++) {
            pooled[c] += x[c];
        }
    }
}

static void pool_pixel(const struct running *run, size_t picture, size_t out_y, size_t out_x,
                       size_t channel) {
    const struct POOL_fields *own = &run->instruction->POOL;
    struct span down = span_of(out_y, own->stride_y, own->top, own->window_y, own->height);
    struct span across = span_of(out_x, own->stride_x, own->left, own->window_x, own->width);
    size_t count = round_up(MIN(own->channels - channel, (size_t)POOLED), LANES);
    float pooled[POOLED];
    for (size_t c = 0; c < POOLED; c++) {
        pooled[c] = own->is_largest ? -__builtin_inff() : 0.0F;
    }
    for (size_t y = down.first; y < down.end; y++) {
        for (size_t x = across.first; x < across.end; x++) {
            join(pooled, view_at(run, &own->x, 0, picture, y, x) + channel, count, own->is_largest);
        }
    }
    size_t divisor =
        own->divisor ? own->divisor : (down.end - down.first) * (across.end - across.first);
    float factor = own->is_largest ? 1.0F : 1.0F / (float)divisor;
    float *out = view_at(run, &own->out, 0, picture, out_y, out_x) + channel;
    for (size_t c = 0; c < count; c++) {
        out[c] = pooled[c] * factor;
    }
}

// An item is a run of channels in a row of the output.
static void pool_items(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct POOL_fields *own = &((struct running *)job)->instruction->POOL;
    uint32_t runs = parts_in(own->channels, POOLED);
    for (uint32_t item = first; item < end; item++) {
        uint32_t row = item / runs;
        for (size_t x = 0; x < own->out_width; x++) {
            pool_pixel(job, row / own->out_height, row % own->out_height, x,
                       (size_t)(item % runs) * POOLED);
        }
    }
}

void run_pool(struct running *run) {
    const struct POOL_fields *own = &run->instruction->POOL;
    uint64_t values = (uint64_t)own->batch * own->height * own->width * own->channels;
    share_items(run, threads_for(run, values / 2), pool_items, run,
                own->batch * own->out_height * parts_in(own->channels, POOLED));
}

// A place between two rows or columns.
struct between {
    size_t before, after;
    float share;
};

// `formula` has the times, plus, minus and over of an axis.
static struct between place_between(size_t n, const uint32_t formula[4], uint32_t size) {
    int64_t over = formula[3];
    int64_t place = (int64_t)n * formula[0] + formula[1] - formula[2];
    place = MIN(MAX(place, (int64_t)0), (size - 1) * over);
    size_t before = (size_t)(place / over);
    return (struct between){before, MIN(before + 1, (size_t)size - 1),
                            (float)(place % over) / (float)over};
}

static void resize_rows(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct running *run = job;
    const struct RESIZE_fields *own = &run->instruction->RESIZE;
    const uint32_t down[] = {own->times_y, own->plus_y, own->minus_y, own->over_y};
    const uint32_t across[] = {own->times_x, own->plus_x, own->minus_x, own->over_x};
    for (uint32_t row = first; row < end; row++) {
        size_t picture = row / own->out_height;
        struct between y = place_between(row % own->out_height, down, own->height);
        for (size_t column = 0; column < own->out_width; column++) {
            struct between x = place_between(column, across, own->width);
            float *out = view_at(run, &own->out, 0, picture, row % own->out_height, column);
            const float *a = view_at(run, &own->x, 0, picture, y.before, x.before);
            if (!own->is_linear) {
                memmove(out, a, own->channels * sizeof(float));
                continue;
            }
            const float *b = view_at(run, &own->x, 0, picture, y.before, x.after);
            const float *c = view_at(run, &own->x, 0, picture, y.after, x.before);
            const float *d = view_at(run, &own->x, 0, picture, y.after, x.after);
            for (size_t n = 0; n < own->channels; n++) {
                float upper = a[n] + (b[n] - a[n]) * x.share;
                float lower = c[n] + (d[n] - c[n]) * x.share;
                out[n] = upper + (lower - upper) * y.share;
            }
        }
    }
}

void run_resize(struct running *run) {
    const struct RESIZE_fields *own = &run->instruction->RESIZE;
    uint64_t values = (uint64_t)own->batch * own->out_height * own->out_width * own->channels;
    share_items(run, threads_for(run, values), resize_rows, run, own->batch * own->out_height);
}
