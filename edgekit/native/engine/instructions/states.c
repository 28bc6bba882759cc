// The instructions that keep a state of a fixed size.
//
// Each thread takes some channels through all tokens, one token after the other. So their state
// stays in the CPU's nearest cache, and the bits do not depend on how tokens were cut into calls.
#include "engine/step.h"

enum { CHANNELS_AT_ONCE = 256 };

static void convolve_channels(const struct step *step, size_t start, size_t row) {
    const struct instruction *i = step->instruction;
    size_t width = i->CONVOLVE.width;
    size_t kept = i->CONVOLVE.length - 1;
    size_t count = MIN(width - start, CHANNELS_AT_ONCE);
    const float *x = place_of(step, i->a, row) + start;
    const float *taps = place_of(step, i->b, row) + start;
    float sums[CHANNELS_AT_ONCE];
    for (size_t c = 0; c < count; c++) {
        sums[c] = x[c] * taps[kept * width + c];
    }
    for (size_t n = 0; n < kept; n++) {
        float *earlier = place_of(step, i->c, row) + n * width + start;
        const float *later = n + 1 < kept ? earlier + width : x;
        for (size_t c = 0; c < count; c++) {
            sums[c] += earlier[c] * taps[n * width + c];
            earlier[c] = later[c];
        }
    }
    memcpy(place_of(step, i->out, row) + start, sums, count * sizeof *sums);
}

static uint32_t count_channel_runs(const struct step *step, const struct member *member) {
    (void)member;
    return (step->instruction->CONVOLVE.width + CHANNELS_AT_ONCE - 1) / CHANNELS_AT_ONCE;
}

static void convolve_channel_run(const struct step *step, const struct member *member,
                                 uint32_t item, uint32_t thread) {
    (void)thread;
    for (size_t row = member->first; row < member->end; row++) {
        convolve_channels(step, (size_t)item * CHANNELS_AT_ONCE, row);
    }
}

void convolve_over_time(struct step *step) {
    work_on_members(step, (struct member_work){count_channel_runs, convolve_channel_run, 1});
}

static uint32_t panels_per_head(const struct instruction *i) {
    return (i->RECUR.value_dim + LANES - 1) / LANES;
}

// A head's state is cut into panels of up to 16 columns, each with its rows one after the other.
static void recur_panel(const struct step *step, const struct member *member, uint32_t item,
                        uint32_t thread) {
    (void)thread;
    const struct instruction *i = step->instruction;
    size_t head = item / panels_per_head(i);
    size_t column = (size_t)(item % panels_per_head(i)) * LANES;
    size_t heads = i->RECUR.heads;
    size_t key_dim = i->RECUR.key_dim;
    size_t value_dim = i->RECUR.value_dim;
    size_t keys = i->RECUR.key_heads * key_dim;
    size_t values = heads * value_dim;
    size_t key = head / (heads / i->RECUR.key_heads) * key_dim;
    size_t channel = head * value_dim + column;
    struct recurrence r = {
        .state = place_of(step, i->c, member->first) + channel * key_dim,
        .key_dim = key_dim,
        .count = MIN(value_dim - column, LANES),
        .is_delta = i->RECUR.is_delta,
    };
    for (size_t row = member->first; row < member->end; row++) {
        const float *x = place_of(step, i->a, row);
        const float *gates = place_of(step, i->b, row) + head;
        r.query = x + (r.is_delta ? 0 : values + keys) + key;
        r.key = x + (r.is_delta ? keys : values) + key;
        r.value = x + (r.is_delta ? 2 * keys : 0) + channel;
        r.out = place_of(step, i->out, row) + channel;
        r.decay = gates[0];
        r.strength = gates[heads];
        r.skip = gates[2 * heads];
        step->weights->kernels->recur(&r);
    }
}

static uint32_t count_panels(const struct step *step, const struct member *member) {
    (void)member;
    return step->instruction->RECUR.heads * panels_per_head(step->instruction);
}

void recur_over_time(struct step *step) {
    uint32_t grain = panels_per_head(step->instruction);
    work_on_members(step, (struct member_work){count_panels, recur_panel, grain});
}
