// A job is one call's work, as a state machine that its caller steps.
//
// A job's state is the phase that runs next. A step runs phases until one of them has something for
// the caller: a chunk, the result, a question, or a call of a runtime that the caller has lent.
#pragma once

#include "model.h"
#include "text/questions.h"

typedef struct edgekit_job job;

// `s` allocates in an arena that is cleared when the phase ends. A phase that waits for an answer
// runs again from its start. One that returns without naming another runs again too.
typedef void phase(scope *s, job *job);

// A job's place in a batch, which batches/batch.h explains.
struct batching {
    // The job is being stepped in a batch, in which other replies may run too.
    bool is_on, is_crowded;
    bool has_lane;
    // The job can do nothing until it has a lane, or tokens of the part `role`.
    bool waits;
    edgekit_role role;
    uint32_t wanted, granted;
};

struct edgekit_job {
    // The model that started the job, and the one on which it computes: that one, or a lane of it.
    edgekit_model *home, *model;
    struct batching batching;
    phase *next;
    // What the caller gave, with the request read. Both lie in this arena.
    edgekit_work work;
    const json *request;
    struct arena request_arena;
    // The phases keep what they like here, in this arena. A job of several replies clears the arena
    // between them, and keeps its own state beside the request.
    void *state;
    struct arena arena;
    // NULL, or another job whose event this one gave last, and which gets the answer.
    job *delegate;
    // NULL, or the reply that is being generated.
    struct generation *generation;
    // What a graph gave for the latest call.
    edgekit_tensors outputs;
    // Set by edgekit_stop.
    _Atomic int is_stopped;
    // The phases look at `is_cancelled` themselves. Otherwise cancelling fails the job.
    bool takes_cancel;
    // No two jobs of a model have the same, and none has 0.
    uint64_t serial;
    // A fault's message passes through this, if it is set.
    const char *(*reword)(scope *s, const char *message);
    // NULL, or where the engine adds up the time of each instruction of this job's calls.
    uint64_t *took_ns;

    // The rest belongs to job.c.
    struct questions questions;
    struct arena scratch, outbox;
    LIST(edgekit_event) events;
    size_t events_given;
    bool has_ended;
    // The fault that the caller has yet to get.
    struct fault fault;
    // NULL, or the engine's part for which a call waits. Then why that call failed, if it did.
    struct part *posted_part, *failed_part;
    edgekit_call posted_call;
    const char *engines_fault;
    // NULL, or the lent part that the caller is computing, and when it was given the call.
    struct part *running;
    uint64_t running_since_ns;
};

// Says whether the caller has stopped the job, or has cancelled all of the model's work.
bool is_cancelled(const job *job);

// These give the caller an event after this phase, in their order. Call them after the last `ask`.
void emit_chunk(scope *s, job *job, const json *chunk);
void emit_warning(scope *s, job *job, const char *message);
// Lets the caller look up from its loop, as between two chunks of a long prompt.
void emit_pause(scope *s, job *job);
// Does so unless the phase has something else for the caller.
void emit_pause_if_silent(scope *s, job *job);
// Asks the host to compute a call. `text` may be NULL.
void emit_call(scope *s, job *job, edgekit_role role, edgekit_call call, const char *text);
void finish_job(scope *s, job *job, const json *result);

// Computes a call on a part of the model. The output is there when the next phase runs. The call's
// arrays must last until then, and so cannot lie in the phase's own arena.
void compute(scope *s, job *job, struct part *part, const edgekit_call *call);

// A kind of job, of which api/kinds.c has the table. It has one of the two functions, unless it
// steps other jobs.
struct job_kind {
    const char *name;
    // The first phase.
    phase *start;
    // Or the whole job, if that is one phase which returns the result.
    const json *(*result)(scope *s, job *job);
    // The manifest's task that it needs, or NULL for any. "words" stands for those with a
    // tokenizer, and "graph" for all the others.
    const char *task;
    // The most JSON values in its request.
    size_t most_values;
    // It generates replies, and so can be stepped in a batch.
    bool replies;
};

const struct job_kind *job_kind_named(const char *name);

// These enclose all work on a model and its clones.
uint64_t begin_turn(edgekit_model *model);
void end_turn(edgekit_model *model, uint64_t callers_floats);
// Says whether the job has an event, a question or a fault for the caller.
bool has_news(const job *job);
// Runs phases until the job has news, waits in its batch, or has posted a call.
void run_phases(job *job);
// Computes the calls that some jobs have posted for parts with the same weights.
void compute_posted(job *const *jobs, uint32_t count);
struct fault give_news(job *job, edgekit_event *event);

// Runs phases until there is an event. After a fault the job has ended, and the event has its JSON.
struct fault step_job(job *job, edgekit_event *event);
// Takes the answer to the latest event, which was a question or a call.
void answer_job(scope *s, job *job, const char *answer);
void free_job(job *job);
