#include "passes.h"

// The running total is what is rounded, so that the errors of many taps do not add up.
static void round_weights(const int32_t *weights, size_t count, int16_t *rounded) {
    const int lost_bits = WEIGHT_BITS - ROUNDED_BITS;
    int32_t owed = 1 << (lost_bits - 1);
    for (size_t n = 0; n < count; n++) {
        owed += weights[n];
        rounded[n] = (int16_t)(owed >> lost_bits);
        owed &= (1 << lost_bits) - 1;
    }
}

static void reverse(int16_t *weights, size_t count) {
    for (size_t n = 0; weights && n < count / 2; n++) {
        int16_t weight = weights[n];
        weights[n] = weights[count - 1 - n];
        weights[count - 1 - n] = weight;
    }
}

static struct mix mix_of(scope *s, struct taps taps, bool is_exact, bool is_reversed) {
    uint32_t pairs = (taps.count + 1) / 2;
    int16_t *high = NEW_ARRAY(s, int16_t, (size_t)2 * pairs);
    int16_t *low = is_exact ? NEW_ARRAY(s, int16_t, (size_t)2 * pairs) : NULL;
    for (size_t n = 0; low && n < taps.count; n++) {
        high[n] = (int16_t)(taps.weights[n] >> HALF_BITS);
        low[n] = (int16_t)(taps.weights[n] & ((1 << HALF_BITS) - 1));
    }
    if (!low) {
        round_weights(taps.weights, taps.count, high);
    }
    if (is_reversed) {
        reverse(high, taps.count);
        reverse(low, taps.count);
    }
    return (struct mix){0, pairs, high, low};
}

// Turning a picture only renumbers its lines, so it costs nothing once this is done.
static struct pass pass_of(scope *s, struct side side, uint32_t length, bool is_exact,
                           bool is_reversed) {
    struct stretch reach = reach_of(side);
    reach = is_reversed ? (struct stretch){length - reach.end, length - reach.first} : reach;
    reach.first -= reach.first % 2;
    struct mix *mixes = NEW_ARRAY(s, struct mix, side.count);
    for (size_t n = 0; n < side.count; n++) {
        struct taps taps = side.taps[n];
        mixes[n] = mix_of(s, taps, is_exact && taps.count > 1, is_reversed);
        mixes[n].first =
            (is_reversed ? length - taps.first - taps.count : taps.first) - reach.first;
    }
    return (struct pass){mixes, side.count, reach};
}

// A vector that lies across two lines of the cache takes twice the time to load.
static struct block *aligned_blocks(scope *s, size_t count) {
    uint8_t *start = allocate(s, count + 1, sizeof(struct block));
    return (struct block *)(start + (-(uintptr_t)start & (LANES - 1)));
}

struct resampling *plan_resampling(scope *s, struct workers workers, const edgekit_picture *picture,
                                   struct scaling scaling) {
    struct size size = upright_size(picture);
    bool is_exact = !is_yuv(picture);
    struct pass across = pass_of(s, scaling.across, size.width, is_exact, reverses_across(picture));
    struct pass down = pass_of(s, scaling.down, size.height, is_exact, reverses_down(picture));
    struct resampling *plan = NEW(s, struct resampling);
    *plan = (struct resampling){
        .workers = workers,
        .first = scaling.is_height_first ? down : across,
        .second = scaling.is_height_first ? across : down,
        .mixes_columns = scaling.is_height_first == is_sideways(picture),
        .is_height_first = scaling.is_height_first,
        .takes_alpha = scaling.takes_alpha,
    };
    size_t threads = workers.pool ? workers.pool->threads : 1;
    plan->strips = aligned_blocks(s, threads * room_for(&plan->first));
    size_t blocks = strips_in((struct stretch){0, plan->first.count});
    plan->between = aligned_blocks(s, blocks * room_for(&plan->second));
    return plan;
}

static void run_pass(struct pool *pool, work_on *pass, struct passing *passing, uint32_t items,
                     uint32_t grain) {
    if (pool) {
        pool_run(pool, pass, passing, items, grain);
    } else {
        pass(passing, 0, items, 0);
    }
}

void resample(const struct resampling *plan, const edgekit_picture *picture, struct canvas canvas) {
    struct passes passes = {first_pass, second_pass};
#if defined(__x86_64__) && !defined(PORTABLE)
    passes = plan->workers.has_avx2 ? PASSES_WITH_AVX2 : passes;
#endif
    struct passing passing = {plan, *picture, .canvas = canvas};
    if (is_yuv(picture)) {
        passing.chroma = chroma_of(picture);
    }
    run_pass(plan->workers.pool, passes.first, &passing, strips_in(plan->second.reach), 1);
    run_pass(plan->workers.pool, passes.second, &passing, plan->second.count, 8);
}
