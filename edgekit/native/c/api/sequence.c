// Extending a model's sequence, and going back in it.
#include "sequence.h"

enum { TOKENS_PER_SNAPSHOT = 64 };

// After a failed call, the recurrent state is somewhere inside a chunk.
static const uint32_t UNKNOWN = UINT32_MAX;

static size_t latest_snapshot(const edgekit_model *model) {
    size_t latest = 0;
    for (size_t n = 1; n < SNAPSHOTS; n++) {
        latest = model->snapshot_seen[n] > model->snapshot_seen[latest] ? n : latest;
    }
    return latest;
}

void keep_snapshot(edgekit_model *model, uint32_t seen, const void *state) {
    size_t earliest = 0;
    for (size_t n = 1; n < SNAPSHOTS; n++) {
        earliest = model->snapshot_seen[n] < model->snapshot_seen[earliest] ? n : earliest;
    }
    model->snapshot_seen[earliest] = seen;
    __builtin_memcpy(model->snapshots + earliest * model->state_bytes, state, model->state_bytes);
}

static void take_snapshot_if_due(edgekit_model *model) {
    if (model->seen - model->snapshot_seen[latest_snapshot(model)] >= TOKENS_PER_SNAPSHOT) {
        keep_snapshot(model, model->seen, model->state);
    }
}

// Puts the recurrent state at or before the sequence's end.
static void go_back(edgekit_model *model) {
    for (size_t n = 0; n < SNAPSHOTS; n++) {
        if (model->snapshot_seen[n] > model->length) {
            model->snapshot_seen[n] = 0;
        }
    }
    size_t latest = latest_snapshot(model);
    model->seen = model->state_bytes ? model->snapshot_seen[latest] : model->length;
    if (model->seen) {
        __builtin_memcpy(model->state, model->snapshots + latest * model->state_bytes,
                         model->state_bytes);
    } else {
        __builtin_memset(model->state, 0, model->state_bytes);
    }
}

const char *compute_up_to(edgekit_model *model, uint32_t end) {
    if (model->seen != model->length) {
        go_back(model);
    }
    while (model->seen < end) {
        take_snapshot_if_due(model);
        uint32_t rows = end - model->seen <= model->chunk;
        struct edgekit_call call = {
            .ids = model->ids + model->seen,
            .tokens = rows ? end - model->seen : model->chunk,
            .first_slot = model->seen,
            .rows = rows,
            .output = model->spare_logits,
            .output_count = (uint64_t)rows * model->info.vocab_size,
        };
        const char *fault = edgekit_engine_run(model->engine, &call);
        if (fault) {
            model->seen = UNKNOWN;
            return fault;
        }
        model->seen += call.tokens;
    }
    return NULL;
}

void start_from(edgekit_model *model, uint32_t length) {
    model->seen = model->length = length;
    model->has_logits = 0;
    __builtin_memset(model->snapshot_seen, 0, sizeof model->snapshot_seen);
    take_snapshot_if_due(model);
}

edgekit_code edgekit_extend(edgekit_model *model, const int32_t *ids, uint32_t count,
                            edgekit_error *error) {
    if (!model || !ids || !count) {
        return fail(error, EDGEKIT_BAD_ARGUMENT, WORDS("This needs a model and at least one id."));
    }
    if (count > model->info.context - model->length) {
        return fail(error, EDGEKIT_CONTEXT_FULL,
                    WORDS(decimal((uint64_t)model->length + count).digits,
                          " tokens do not fit in the context of ",
                          decimal(model->info.context).digits, "."));
    }
    for (uint32_t n = 0; n < count; n++) {
        if ((uint32_t)ids[n] >= model->info.vocab_size) {
            return fail(error, EDGEKIT_BAD_ARGUMENT,
                        WORDS("The id at index ", decimal(n).digits,
                              " is outside the vocabulary of ",
                              decimal(model->info.vocab_size).digits, "."));
        }
        model->ids[model->length + n] = ids[n];
    }
    const char *fault = compute_up_to(model, model->length + count);
    if (fault) {
        return fail(error, fault == CANCELLED ? EDGEKIT_CANCELLED : EDGEKIT_BAD_BUNDLE,
                    WORDS("The model did not compute this: ", fault, "."));
    }
    float *computed = model->spare_logits;
    model->spare_logits = model->logits;
    model->logits = computed;
    model->has_logits = 1;
    model->length += count;
    return EDGEKIT_OK;
}

uint32_t edgekit_length(const edgekit_model *model) {
    return model ? model->length : 0;
}

const int32_t *edgekit_ids(const edgekit_model *model) {
    return model ? model->ids : NULL;
}

const float *edgekit_logits(const edgekit_model *model) {
    return model && model->has_logits ? model->logits : NULL;
}

edgekit_code edgekit_truncate(edgekit_model *model, uint32_t length, edgekit_error *error) {
    if (!model || length > model->length) {
        return fail(error, EDGEKIT_BAD_ARGUMENT,
                    WORDS("A sequence of ", decimal(edgekit_length(model)).digits,
                          " tokens cannot be truncated to ", decimal(length).digits, "."));
    }
    model->has_logits &= length == model->length;
    model->length = length;
    return EDGEKIT_OK;
}

void edgekit_cancel(edgekit_model *model, int cancelled) {
    if (model) {
        edgekit_engine_cancel(model->engine, cancelled);
    }
}
