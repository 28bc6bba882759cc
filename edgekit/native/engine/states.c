// The instructions that keep a state of a fixed size.
//
// Each thread takes some channels through all tokens, one token after the other. So their state
// stays in the CPU's nearest cache, and the bits do not depend on how tokens were cut into calls.
#include "model.h"

enum { CHANNELS_AT_ONCE = 256 };

static size_t at_most(size_t size, size_t most) {
    return size < most ? size : most;
}

// The state holds the inputs of the tokens before, the oldest first.
static void convolve_channels(const struct step *step, size_t start, size_t token) {
    const struct instruction *i = step->instruction;
    size_t width = i->size[0];
    size_t kept = i->size[1] - 1;
    size_t count = at_most(width - start, CHANNELS_AT_ONCE);
    const float *x = place_of(step, i->a, token) + start;
    const float *taps = place_of(step, i->b, token) + start;
    float sums[CHANNELS_AT_ONCE];
    for (size_t c = 0; c < count; c++) {
        sums[c] = x[c] * taps[kept * width + c];
    }
    for (size_t n = 0; n < kept; n++) {
        float *earlier = place_of(step, i->c, 0) + n * width + start;
        const float *later = n + 1 < kept ? earlier + width : x;
        for (size_t c = 0; c < count; c++) {
            sums[c] += earlier[c] * taps[n * width + c];
            earlier[c] = later[c];
        }
    }
    __builtin_memcpy(place_of(step, i->out, token) + start, sums, count * sizeof *sums);
}

static void convolve_items(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct step *step = job;
    for (size_t item = first; item < end; item++) {
        for (size_t token = step->first; token < step->end; token++) {
            convolve_channels(step, item * CHANNELS_AT_ONCE, token);
        }
    }
}

void convolve_all(struct step *step) {
    uint32_t items = (step->instruction->size[0] + CHANNELS_AT_ONCE - 1) / CHANNELS_AT_ONCE;
    pool_run(&step->engine->pool, convolve_items, step, items, 1);
}

static uint32_t panels_per_head(const struct instruction *i) {
    return (i->size[3] + LANES - 1) / LANES;
}

// A head's state is cut into panels of up to 16 columns, each with its rows one after the other.
static void recur_panel(const struct step *step, size_t head, size_t column) {
    const struct instruction *i = step->instruction;
    size_t heads = i->size[0];
    size_t key_dim = i->size[2];
    size_t value_dim = i->size[3];
    size_t keys = i->size[1] * key_dim;
    size_t values = heads * value_dim;
    size_t key = head / (heads / i->size[1]) * key_dim;
    size_t channel = head * value_dim + column;
    struct recurrence r = {
        .state = place_of(step, i->c, 0) + channel * key_dim,
        .key_dim = key_dim,
        .count = at_most(value_dim - column, LANES),
        .is_delta = i->size[4],
    };
    for (size_t token = step->first; token < step->end; token++) {
        const float *x = place_of(step, i->a, token);
        const float *gates = place_of(step, i->b, token) + head;
        r.query = x + (r.is_delta ? 0 : values + keys) + key;
        r.key = x + (r.is_delta ? keys : values) + key;
        r.value = x + (r.is_delta ? 2 * keys : 0) + channel;
        r.out = place_of(step, i->out, token) + channel;
        r.decay = gates[0];
        r.strength = gates[heads];
        r.skip = gates[2 * heads];
        step->engine->kernels->recur(&r);
    }
}

static void recur_items(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct step *step = job;
    size_t panels = panels_per_head(step->instruction);
    for (size_t item = first; item < end; item++) {
        recur_panel(step, item / panels, item % panels * LANES);
    }
}

void recur_all(struct step *step) {
    uint32_t panels = panels_per_head(step->instruction);
    pool_run(&step->engine->pool, recur_items, step, step->instruction->size[0] * panels, panels);
}
