// What a language model keeps from one job to the next.
#pragma once

#include "cache/reuse.h"
#include "decoding/speculator.h"
#include "sampling.h"

struct session {
    // The decoder is NULL until its part can compute.
    struct prefixes prefixes;
    // A lane uses those of its model in the place of these.
    struct kept_prefixes kept;
    struct speculator speculator;
    struct sampler *sampler;
    // The serial of the job that the decoder's sequence belongs to, or 0.
    uint64_t owner;
    // How many of its tokens were a prompt, which may come again as it is.
    size_t prompt_length;

    // What edgekit_logits gives, while the decoder has this version. A call fills the spare ones.
    float *logits, *spare_logits;
    uint64_t logits_version;
    bool has_logits;

    // NULL, or what a clone starts with once its decoder can compute.
    struct inheritance *inherited;
    struct arena inherited_arena;
};

// These three take a scope in the model's own arena.
void start_session(scope *s, edgekit_model *model);
void attach_runtime(scope *s, edgekit_model *model, edgekit_role role,
                    const edgekit_runtime *runtime);
// Has a new clone start with all that its original has read.
void inherit_session(scope *s, edgekit_model *clone, const edgekit_model *original);

// Returns the decoder, or refuses if the model has none that can compute.
struct decoder *decoder_of(scope *s, const edgekit_model *model);

// Makes the decoder's sequence the job's, with all that `tokens` may reuse of earlier ones, but no
// more than `most`. Returns how many tokens that is.
size_t claim_decoder(scope *s, job *job, const struct tokens *tokens, const struct origin *origin,
                     size_t most);

// Says whether no other job has used the decoder since this one claimed it.
static inline bool holds_decoder(const job *job) {
    return job->model->session->owner == job->serial;
}

// Says that the decoder's sequence was replaced by one that any caller may reuse.
void disown_sequence(scope *s, struct session *session, size_t prompt_length);
struct tokens tokens_of_prompt(scope *s, const struct prompt *prompt, size_t capacity);
