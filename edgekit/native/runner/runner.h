// The runner for phones and boards. docs/reference/runner.md describes what it reads and prints.
#pragma once

#include "api/bundle.h"

// job.c

enum workload { FIXED, CONVERSATION, SUSTAINED, CHECK };

struct job {
    char bundle[PATH_BYTES];
    enum workload workload;
    uint32_t threads, prompt_tokens, new_tokens, warmup, repeats;
    // Without phases for energy, `phase_s` is 0.
    double duration_s, phase_s;
    struct json manifest_sha256, conversation_ids, stop_ids;
};

void read_job(const char *path, struct job *job);

// events.c. An event is one line: its name, some fields, and its end.

void begin_event(const char *name);
void put_text(const char *key, const char *text);
void put_number(const char *key, double number);
// `value` is JSON.
void put_value(const char *key, const char *value);
void end_event(void);

enum { FAILED = 1, BAD_INPUT = 2 };

// Prints a `failed` event, and exits. `cause` may be NULL.
_Noreturn void give_up(int exit_code, const char *cause, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// Gives up unless the code is EDGEKIT_OK.
void expect(edgekit_code code, const edgekit_error *error);
// Returns zeros, or gives up.
void *allocated(size_t count, size_t size_bytes);

// machine.c

double monotonic_s(void);
double unix_s(void);
// How long the system has been suspended since it booted. The monotonic clock leaves that out.
double asleep_s(void);
void rest(double seconds);

struct fact {
    char text[256];
};

struct fact cpu_name(void);
// Returns a value of /proc/self/status, or an empty text.
struct fact own_status(const char *key);

// reference.c

struct verdict {
    double kl;
    int equal_bits;
};

// Compares the model's logits with the manifest's reference, and gives up if they are wrong.
struct verdict check_reference(edgekit_model *model, const struct bundle *bundle, const char *name);

// work.c

// The ids of some tokens, with room for a whole context.
struct tokens {
    int32_t *ids;
    uint32_t count, room;
};

struct tokens no_tokens(const edgekit_model *model);
// Appends an array of ids. It returns 0 if they do not all fit.
int append_ids(struct tokens *tokens, struct json ids);

// A picture encoder, with one tile for it.
struct encoder {
    struct edgekit_engine *engine;
    struct edgekit_call call;
};

// A loaded bundle, and what a job does with it.
struct work {
    const struct job *job;
    edgekit_model *model;
    struct encoder encoder;
    // `held` is what the model's sequence has.
    struct tokens prompt, held;
};

void load_work(struct work *work, const struct bundle *bundle);
void close_work(struct work *work);

// trials.c

// Does something once, and returns the tokens that it computed.
typedef uint64_t step(void *subject);

// Repeats a step for at least this long, and prints that as a phase.
void run_phase(const char *name, step *once, void *subject, double seconds);
void run_trials(struct work *work, const struct bundle *bundle);
