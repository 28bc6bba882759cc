// The one loop that generates tokens.
#pragma once

#include "job.h"
#include "text/replies/reader.h"

struct reply {
    struct ending ending;
    // What the model produced, without the stop id.
    id_list token_ids;
    // If they were asked for, those of each token.
    LIST(struct logprobs) logprobs;
    const struct prompt *prompt;
    size_t cached_tokens, evicted_tokens;
    bool near_ties_may_differ;
};

// What a kind of job does as a reply comes. None of these may ask a question.
struct listener {
    // Gets each token, and the piece that it made safe to show. `logprobs` may be NULL.
    void (*on_token)(scope *s, job *job, int32_t token, const struct logprobs *logprobs,
                     struct piece piece);
    // Gets the reply, which lasts as long as the job. It finishes the job, or names the next phase.
    void (*on_reply)(scope *s, job *job, const struct reply *reply);
};

struct generation;

// Makes the prompt and the grammar in the job's next phases, which refuse bad input, and then goes
// on to the phase `then`. The request must last as long as the job.
struct generation *prepare_generation(scope *s, job *job, const struct request *request,
                                      phase *then);
// Makes a generation that has no text. Its prompt is token ids, and only its length ends it.
struct generation *generation_of_ids(scope *s, job *job, const struct request *request);
// Generates the reply in the job's next phases. The first event is a pause, before any computing.
void run_generation(job *job, struct generation *generation, const struct listener *listener);
