#include "sampling.h"

#include "decoding/weights.h"

#define IMPOSSIBLE (-__builtin_inff())

// Weights are at most 1. Their first bits sort them into this many bins, each an eighth wider.
enum { BIN_SHIFT = 20, BINS = (0x3F800000 >> BIN_SHIFT) + 1 };

// A token that may come next.
struct candidate {
    float weight, logit;
    int32_t token;
};

struct sampler {
    uint32_t vocab_size;
    // The loaded row, which is the caller's own until something has to change it.
    const float *logits;
    float *changed, *weights, *peaks;
    struct candidate *candidates, *tied;
};

struct sampler *new_sampler(scope *s, uint32_t vocab_size) {
    struct sampler *sampler = NEW(s, struct sampler);
    *sampler = (struct sampler){
        .vocab_size = vocab_size,
        .changed = NEW_ARRAY(s, float, vocab_size),
        .weights = NEW_ARRAY(s, float, vocab_size + BLOCK),
        .peaks = NEW_ARRAY(s, float, vocab_size / BLOCK + 1),
        .candidates = NEW_ARRAY(s, struct candidate, vocab_size),
        .tied = NEW_ARRAY(s, struct candidate, vocab_size),
    };
    return sampler;
}

static float *changing(struct sampler *sampler) {
    if (sampler->logits != sampler->changed) {
        memcpy(sampler->changed, sampler->logits, sampler->vocab_size * sizeof(float));
        sampler->logits = sampler->changed;
    }
    return sampler->changed;
}

// Gives each token of a run the number of times that the run has it.
static float *counted(struct sampler *sampler, const int32_t *tokens, size_t count) {
    for (size_t n = 0; n < count; n++) {
        sampler->weights[tokens[n]] = 0;
    }
    for (size_t n = 0; n < count; n++) {
        sampler->weights[tokens[n]]++;
    }
    return sampler->weights;
}

static void penalise_repeats(struct sampler *sampler, float penalty, const id_list *seen) {
    float *logits = changing(sampler);
    float *counts = counted(sampler, seen->items, seen->count);
    for (size_t n = 0; n < seen->count; n++) {
        int32_t token = seen->items[n];
        if (counts[token] > 0) {
            logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
            counts[token] = 0;
        }
    }
}

static void penalise_reply(struct sampler *sampler, const struct sampling *sampling,
                           const int32_t *said, size_t count) {
    float *logits = changing(sampler);
    float *counts = counted(sampler, said, count);
    for (size_t n = 0; n < count; n++) {
        if (counts[said[n]] > 0) {
            logits[said[n]] -=
                (float)(sampling->presence_penalty + sampling->frequency_penalty * counts[said[n]]);
            counts[said[n]] = 0;
        }
    }
}

static void apply_mask(struct sampler *sampler, const uint32_t *mask) {
    float *logits = changing(sampler);
    for (size_t first = 0; first < sampler->vocab_size; first += 32) {
        uint32_t allowed = mask[first / 32];
        size_t count = allowed == UINT32_MAX ? 0 : MIN(sampler->vocab_size - first, 32);
        for (size_t n = 0; n < count; n++) {
            logits[first + n] = allowed >> n & 1 ? logits[first + n] : IMPOSSIBLE;
        }
    }
}

void load_logits(struct sampler *sampler, const float *logits, const struct sampling *sampling,
                 const id_list *seen, size_t prompt_length, const uint32_t *mask) {
    sampler->logits = logits;
    for (size_t n = 0; n < sampling->biases.count; n++) {
        changing(sampler)[sampling->biases.items[n].token] += sampling->biases.items[n].amount;
    }
    if (sampling->repetition_penalty != 1) {
        penalise_repeats(sampler, (float)sampling->repetition_penalty, seen);
    }
    if (sampling->presence_penalty != 0 || sampling->frequency_penalty != 0) {
        penalise_reply(sampler, sampling, seen->items + prompt_length, seen->count - prompt_length);
    }
    if (mask) {
        apply_mask(sampler, mask);
    }
}

bool rule_out(struct sampler *sampler, int32_t token) {
    changing(sampler)[token] = IMPOSSIBLE;
    int32_t best = find_peaks(sampler->logits, sampler->vocab_size, sampler->peaks);
    return best >= 0 && sampler->logits[best] != IMPOSSIBLE;
}

static int32_t best_token(scope *s, struct sampler *sampler) {
    int32_t best = find_peaks(sampler->logits, sampler->vocab_size, sampler->peaks);
    if (best < 0 || !__builtin_isfinite(sampler->logits[best])) {
        fail(s, EDGEKIT_NOT_FINITE,
             "The model's output is not finite. Convert it again with more bits.");
    }
    return best;
}

static int likelier_first(const void *one, const void *other) {
    const struct candidate *a = one;
    const struct candidate *b = other;
    return a->logit != b->logit ? (a->logit > b->logit ? -1 : 1) : a->token - b->token;
}

static size_t bin_of(struct candidate candidate) {
    return MIN(__builtin_bit_cast(uint32_t, candidate.weight) >> BIN_SHIFT, BINS - 1);
}

// Keeps the fewest of the likeliest candidates whose number, or else whose weight, reaches
// `wanted`. They stay in their order. Only the bin in which the line falls is sorted.
static size_t keep_likeliest(struct sampler *sampler, size_t count, double wanted, bool by_weight) {
    struct candidate *all = sampler->candidates;
    double bins[BINS] = {0};
    for (size_t n = 0; n < count; n++) {
        bins[bin_of(all[n])] += by_weight ? all[n].weight : 1;
    }
    size_t bin = BINS - 1;
    for (; bin && (bins[bin] < wanted || !bins[bin]); bin--) {
        wanted -= bins[bin];
    }
    size_t tied = 0;
    for (size_t n = 0; n < count; n++) {
        sampler->tied[tied] = all[n];
        tied += bin_of(all[n]) == bin;
    }
    qsort(sampler->tied, tied, sizeof *all, likelier_first);
    size_t last = 0;
    while (last + 1 < tied && (wanted -= by_weight ? sampler->tied[last].weight : 1) > 0) {
        last++;
    }
    size_t kept = 0;
    for (size_t n = 0; n < count; n++) {
        all[kept] = all[n];
        kept += bin_of(all[n]) > bin ||
                (bin_of(all[n]) == bin && likelier_first(&all[n], &sampler->tied[last]) <= 0);
    }
    return kept;
}

// Makes candidates of the tokens whose weight is at least `least`, and above 0.
static size_t gather(struct sampler *sampler, float least, float largest, double temperature) {
    // A block whose peak is further below the largest logit than this has none.
    double reach =
        least > 0 ? (natural_log(1 / (double)MIN(least, 1)) + 0.01) * temperature : 1e300;
    least = MAX(least, 1e-37F);
    size_t count = 0;
    for (uint32_t first = 0; first < sampler->vocab_size; first += BLOCK) {
        bool may_have = largest - sampler->peaks[first / BLOCK] <= reach;
        uint32_t end = may_have ? MIN(first + BLOCK, sampler->vocab_size) : first;
        for (uint32_t token = first; token < end; token++) {
            sampler->candidates[count] =
                (struct candidate){sampler->weights[token], sampler->logits[token], (int32_t)token};
            count += sampler->weights[token] >= least;
        }
    }
    return count;
}

// Makes candidates of the `wanted` likeliest tokens. Most weights are far below theirs, so it looks
// further down only as long as it has too few.
static size_t gather_likeliest(struct sampler *sampler, size_t wanted, float largest,
                               double temperature) {
    static const float FLOORS[] = {1e-3F, 1e-6F, 1e-12F, 0};
    size_t count = 0;
    for (size_t n = 0; n < COUNT_OF(FLOORS) && count < wanted; n++) {
        count = gather(sampler, FLOORS[n], largest, temperature);
    }
    return count > wanted ? keep_likeliest(sampler, count, (double)wanted, false) : count;
}

static double weight_of(const struct candidate *candidates, size_t count, float least) {
    double total = 0;
    for (size_t n = 0; n < count; n++) {
        total += candidates[n].weight >= least ? candidates[n].weight : 0;
    }
    return total;
}

// Makes candidates of the tokens that top-k and top-p keep, in the order of their ids.
static size_t narrow_down(struct sampler *sampler, const struct sampling *sampling, float largest) {
    double temperature = MAX(MIN(sampling->temperature, 1e30), 1e-30);
    double total =
        weigh(sampler->logits, sampler->vocab_size, largest, temperature, sampler->weights);
    size_t count = 0;
    if (sampling->top_k) {
        count = gather_likeliest(sampler, sampling->top_k, largest, temperature);
        total = weight_of(sampler->candidates, count, 0);
    } else {
        // All the tokens below this together weigh less than top-p leaves out.
        double negligible = (1 - sampling->top_p) * total / sampler->vocab_size / 2;
        count = gather(sampler, (float)MAX(negligible, sampling->min_p), largest, temperature);
    }
    return sampling->top_p < 1 ? keep_likeliest(sampler, count, sampling->top_p * total, true)
                               : count;
}

int32_t draw_token(scope *s, struct sampler *sampler, const struct sampling *sampling,
                   uint64_t random) {
    int32_t best = best_token(s, sampler);
    if (sampling->temperature == 0) {
        return best;
    }
    size_t count = narrow_down(sampler, sampling, sampler->logits[best]);
    const struct candidate *candidates = sampler->candidates;
    float least = (float)sampling->min_p; // The best token's weight is 1, so min-p is a weight.
    double left = (double)(random >> 11) * 0x1p-53 * weight_of(candidates, count, least);
    for (size_t n = 0; n < count; n++) {
        left -= candidates[n].weight >= least ? candidates[n].weight : 0;
        if (left < 0) {
            return candidates[n].token;
        }
    }
    return best;
}

// This is the last step of SplitMix64.
static uint64_t mixed(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

uint64_t random_at(uint64_t seed, uint64_t place) {
    return mixed(mixed(seed) + (place + 1) * 0x9E3779B97F4A7C15U);
}

int32_t likeliest_token(struct sampler *sampler, const float *logits, uint32_t count,
                        double *probability) {
    int32_t best = find_peaks(logits, count, sampler->peaks);
    if (best < 0 || !__builtin_isfinite(logits[best])) {
        return -1;
    }
    *probability = 1 / weigh(logits, count, logits[best], 1, sampler->weights);
    return best;
}

struct logprobs logprobs_of(scope *s, struct sampler *sampler, const float *logits, int32_t chosen,
                            uint32_t top_count) {
    sampler->logits = logits;
    float largest = logits[best_token(s, sampler)];
    double log_total =
        largest + natural_log(weigh(logits, sampler->vocab_size, largest, 1, sampler->weights));
    struct logprobs logprobs = {.chosen = {chosen, logits[chosen] - log_total}};
    // The list stays sorted, and has one spare place at its end.
    struct scored_token *top = RESERVE(s, &logprobs.top, top_count + 1);
    size_t count = 0;
    for (uint32_t token = 0; top_count && token < sampler->vocab_size; token++) {
        double logprob = logits[token] - log_total;
        size_t place = count;
        for (; place && top[place - 1].logprob < logprob; place--) {
            top[place] = top[place - 1];
        }
        top[place] = (struct scored_token){(int32_t)token, logprob};
        count = MIN(count + 1, top_count);
    }
    logprobs.top.count = count;
    return logprobs;
}
