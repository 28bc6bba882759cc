// Whether this device computes what the bundle recorded.
#include "base/sha256.h"
#include "runner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void wrong(const char *name, const char *how) {
    give_up(FAILED, "wrong-results",
            "%s computes wrong results on this machine, so it was not timed: %s.", name, how);
}

static double kl_term(double theirs, double ours) {
    return fmax(theirs, 1e-9) * log(fmax(theirs, 1e-9) / fmax(ours, 1e-9));
}

// Returns the KL from the float model over its likeliest tokens, with all others as one outcome.
static double kl_of(const float *logits, uint32_t count, struct json ids, struct json log_probs) {
    float best = logits[0];
    for (size_t id = 0; id < count; id++) {
        best = fmaxf(best, logits[id]);
    }
    double total = 0;
    for (size_t id = 0; id < count; id++) {
        total += exp((double)logits[id] - best);
    }
    double kl = isfinite(total) && ids.at ? 0 : NAN;
    double their_rest = 1;
    double our_rest = 1;
    struct json listed = json_first(log_probs);
    FOR_EACH(item, ids) {
        uint32_t id = 0;
        double log_prob = 0;
        if (!json_whole(item, 0, count - 1, &id) || !json_number(listed, &log_prob)) {
            return NAN;
        }
        double ours = exp((double)logits[id] - best) / total;
        kl += kl_term(exp(log_prob), ours);
        their_rest -= exp(log_prob);
        our_rest -= ours;
        listed = json_next(listed);
    }
    return kl + kl_term(their_rest, our_rest);
}

// The recorded bits are those of the default context, and LongRoPE turns otherwise in a long one.
static int has_recorded_ropes(struct json text, uint32_t context) {
    uint32_t recorded = 0;
    json_whole(json_member(text, "context_length"), 0, UINT32_MAX, &recorded);
    FOR_EACH(rope, json_member(text, "ropes")) {
        uint32_t limit = 0;
        if (json_whole(json_member(rope, "long_above"), 0, UINT32_MAX, &limit) &&
            (context > limit) != (recorded > limit)) {
            return 0;
        }
    }
    return 1;
}

// Computes the prompt token by token and then at once, as those take different kernels.
static float *logits_of(edgekit_model *model, struct tokens prompt, const char *name) {
    edgekit_error error;
    size_t width = edgekit_describe(model)->vocab_size;
    float *rows = allocated(prompt.count * width, sizeof(float));
    for (size_t n = 0; n < prompt.count; n++) {
        expect(edgekit_extend(model, prompt.ids + n, 1, &error), &error);
        memcpy(rows + n * width, edgekit_logits(model), width * sizeof(float));
    }
    expect(edgekit_truncate(model, 0, &error), &error);
    expect(edgekit_extend(model, prompt.ids, prompt.count, &error), &error);
    const void *last_row = rows + (prompt.count - 1) * width;
    if (memcmp(last_row, (const void *)edgekit_logits(model), width * sizeof(float)) != 0) {
        wrong(name, "a whole prompt gives other bits than its tokens one by one");
    }
    expect(edgekit_truncate(model, 0, &error), &error);
    return rows;
}

struct verdict check_reference(edgekit_model *model, const struct bundle *bundle,
                               const char *name) {
    const edgekit_info *info = edgekit_describe(model);
    struct json reference = json_member(bundle->manifest, "reference");
    struct tokens prompt = no_tokens(model);
    int is_whole = append_ids(&prompt, json_member(reference, "prompt_ids"));
    double max_kl = 0;
    if (!prompt.count || !json_number(json_member(reference, "max_kl"), &max_kl)) {
        edgekit_error error;
        bundle_lacks(bundle, "reference", &error);
        give_up(BAD_INPUT, NULL, "%s", error.message);
    }
    float *rows = logits_of(model, prompt, name);
    struct verdict verdict = {0};
    struct json ids = json_first(json_member(reference, "top_ids"));
    struct json log_probs = json_first(json_member(reference, "top_log_probs"));
    for (size_t n = 0; n < prompt.count; n++) {
        const float *row = rows + n * info->vocab_size;
        verdict.kl += kl_of(row, info->vocab_size, ids, log_probs) / prompt.count;
        ids = json_next(ids);
        log_probs = json_next(log_probs);
    }
    if (!(verdict.kl <= max_kl)) {
        wrong(name, "its reference outputs are too far from the float model's");
    }
    struct json recorded = json_member(reference, "logits_sha256");
    verdict.equal_bits = json_is_set(recorded) && is_whole &&
                         has_recorded_ropes(json_member(bundle->manifest, "text"), info->context);
    size_t size_bytes = sizeof(float) * prompt.count * info->vocab_size;
    if (verdict.equal_bits && !json_equals(recorded, sha256(rows, size_bytes).hex)) {
        wrong(name, "its reference outputs are off by some bits, and no difference is allowed");
    }
    free(rows);
    free(prompt.ids);
    return verdict;
}
