// From logits to the next token, in the order of transformers.
#include "sequence.h"

// Returns e to a power of at most 0, to about six digits.
static float exponential(float power) {
    if (!(power > -80)) {
        return 0;
    }
    int32_t doublings = (int32_t)(power * 1.44269504F - 0.5F);
    float rest = power - (float)doublings * 0.693147181F;
    float series = 1;
    _Pragma("unroll") for (int n = 6; n > 0; n--) {
        series = 1 + series * rest * (1.0F / (float)n);
    }
    return series * __builtin_bit_cast(float, (127 + doublings) << 23);
}

// Returns a number from 0 up to 1, by the method of SplitMix64.
static double draw(uint64_t *state) {
    uint64_t mixed = *state += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBU;
    return (double)((mixed ^ mixed >> 31) >> 11) * 0x1p-53;
}

// Returns the id of the first of the largest logits, or of a NaN.
static size_t likeliest(const float *logits, size_t count) {
    size_t best = 0;
    float largest = logits[0];
    for (size_t id = 1; id < count && !__builtin_isnan(largest); id++) {
        while (id < count - 1 && logits[id] <= largest) {
            id++;
        }
        if (!(logits[id] <= largest)) {
            best = id;
            largest = logits[id];
        }
    }
    return best;
}

static const float *penalised(edgekit_model *model, float penalty) {
    if (penalty == 0 || penalty == 1) {
        return model->logits;
    }
    __builtin_memcpy(model->spare_logits, model->logits, model->info.vocab_size * sizeof(float));
    for (size_t n = 0; n < model->length; n++) {
        float logit = model->logits[model->ids[n]];
        model->spare_logits[model->ids[n]] = logit > 0 ? logit / penalty : logit * penalty;
    }
    return model->spare_logits;
}

static void sift_down(struct candidate *heap, size_t count, size_t place) {
    struct candidate moving = heap[place];
    for (size_t child = 2 * place + 1; child < count; child = 2 * place + 1) {
        child += child + 1 < count && heap[child + 1].logit > heap[child].logit;
        if (heap[child].logit <= moving.logit) {
            break;
        }
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = moving;
}

// Moves a heap's likeliest candidate to its end.
static void pop(struct candidate *heap, size_t count) {
    struct candidate best = heap[0];
    heap[0] = heap[count - 1];
    sift_down(heap, count - 1, 0);
    heap[count - 1] = best;
}

static double total_weight(const struct candidate *some, size_t count, float least) {
    double total = 0;
    for (size_t n = 0; n < count; n++) {
        total += some[n].weight >= least ? some[n].weight : 0;
    }
    return total;
}

// Moves those that top-k and top-p keep to the end, and returns how many they are.
static size_t narrow_down(struct candidate *all, size_t count, const edgekit_sampling *sampling) {
    int by_rank = sampling->top_k && sampling->top_k < count;
    int by_mass = sampling->top_p > 0 && sampling->top_p < 1;
    size_t kept = by_rank ? sampling->top_k : count;
    for (size_t place = by_rank || by_mass ? count / 2 : 0; place > 0; place--) {
        sift_down(all, count, place - 1);
    }
    for (size_t n = 0; by_rank && n < kept; n++) {
        pop(all, count - n);
    }
    if (!by_mass) {
        return kept;
    }
    double missing = sampling->top_p * total_weight(all + count - kept, kept, 0);
    size_t taken = 0;
    for (; taken < kept && missing > 0; taken++) {
        if (!by_rank) {
            pop(all, count - taken);
        }
        missing -= all[count - 1 - taken].weight;
    }
    return taken;
}

static int32_t drawn(edgekit_model *model, const float *logits, size_t best,
                     edgekit_sampling *sampling) {
    size_t count = model->info.vocab_size;
    for (size_t id = 0; id < count; id++) {
        float weight = exponential((logits[id] - logits[best]) / sampling->temperature);
        model->candidates[id] = (struct candidate){logits[id], weight, (int32_t)id};
    }
    size_t kept = narrow_down(model->candidates, count, sampling);
    const struct candidate *some = model->candidates + count - kept;
    // The best token's weight is 1, so min-p is a weight.
    double left = draw(&sampling->random_state) * total_weight(some, kept, sampling->min_p);
    for (size_t n = 0; n < kept; n++) {
        left -= some[n].weight >= sampling->min_p ? some[n].weight : 0;
        if (left < 0) {
            return some[n].id;
        }
    }
    return (int32_t)best;
}

static const char *fault_of(const edgekit_sampling *sampling) {
    float penalty = sampling->repetition_penalty;
    if (!is_all_zeros(sampling->reserved, sizeof sampling->reserved)) {
        return "The sampling's reserved fields are not zeros. Start from {0}.";
    }
    if (!(sampling->temperature >= 0) || __builtin_isinf(sampling->temperature)) {
        return "The temperature must be 0 or more.";
    }
    if (!(sampling->top_p >= 0 && sampling->top_p <= 1) ||
        !(sampling->min_p >= 0 && sampling->min_p <= 1)) {
        return "top_p and min_p must be from 0 to 1.";
    }
    if (penalty != 0 && !(penalty >= 1e-6F && penalty <= 1e6F)) {
        return "The repetition penalty must be 0, or from 1e-6 to 1e6.";
    }
    return NULL;
}

edgekit_code edgekit_sample(edgekit_model *model, edgekit_sampling *sampling, int32_t *token,
                            edgekit_error *error) {
    edgekit_sampling greedy = {0};
    sampling = sampling ? sampling : &greedy;
    const char *fault = !model || !token     ? "The model or the token is NULL."
                        : !model->has_logits ? "There are no logits yet. Extend the sequence first."
                                             : fault_of(sampling);
    if (fault) {
        return fail(error, EDGEKIT_BAD_ARGUMENT, WORDS(fault));
    }
    const float *logits = penalised(model, sampling->repetition_penalty);
    size_t best = likeliest(logits, model->info.vocab_size);
    if (!__builtin_isfinite(logits[best])) {
        return fail(error, EDGEKIT_NOT_FINITE,
                    WORDS("The model's output is not finite. Convert it again with more bits."));
    }
    *token = sampling->temperature > 0 ? drawn(model, logits, best, sampling) : (int32_t)best;
    return EDGEKIT_OK;
}
