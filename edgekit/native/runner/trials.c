// Timing greedy replies. It counts as Python's runner does.
#include "runner.h"

#include <stdlib.h>
#include <string.h>

struct trial {
    // Those of the prompt that were not cached, and those of the reply with its stop id.
    uint32_t prompt_tokens, new_tokens;
    double start_s, first_token_s, end_s;
    // The reply's tokens without its stop id. They follow the prompt in `held`.
    uint32_t reply_tokens;
};

// How a pass's trials are printed. Those of a phase for energy are not.
enum showing { HIDDEN, WARMUP, TIMED };

static int is_listed(struct json ids, int32_t token) {
    FOR_EACH(item, ids) {
        uint32_t id = 0;
        if (json_whole(item, 0, INT32_MAX, &id) && id == (uint32_t)token) {
            return 1;
        }
    }
    return 0;
}

// The prompt must leave room for one token.
static struct trial time_reply(struct work *work, uint32_t most, struct json stop_ids) {
    struct tokens *held = &work->held;
    const struct tokens *prompt = &work->prompt;
    uint32_t shared = 0;
    while (shared < held->count && shared < prompt->count - 1 &&
           held->ids[shared] == prompt->ids[shared]) {
        shared++;
    }
    memcpy(held->ids, prompt->ids, prompt->count * sizeof *held->ids);
    held->count = prompt->count;
    edgekit_error error;
    struct trial trial = {.prompt_tokens = prompt->count - shared, .start_s = monotonic_s()};
    expect(edgekit_truncate(work->model, shared, &error), &error);
    for (;; held->count++) {
        uint32_t length = edgekit_length(work->model);
        int32_t *token = &held->ids[held->count];
        expect(edgekit_extend(work->model, held->ids + length, held->count - length, &error),
               &error);
        expect(edgekit_sample(work->model, NULL, token, &error), &error);
        trial.end_s = monotonic_s();
        trial.first_token_s = trial.new_tokens++ ? trial.first_token_s : trial.end_s;
        int stops = is_listed(stop_ids, *token);
        if (stops || trial.new_tokens == most || held->count + 1 == held->room) {
            trial.reply_tokens = trial.new_tokens - (uint32_t)stops;
            return trial;
        }
    }
}

static void begin_trial(struct trial trial, enum showing showing) {
    begin_event("trial");
    put_value("warmup", showing == WARMUP ? "true" : "false");
    put_number("prompt_tokens", trial.prompt_tokens);
    put_number("new_tokens", trial.new_tokens);
    put_number("start_s", trial.start_s);
    put_number("first_token_s", trial.first_token_s);
    put_number("end_s", trial.end_s);
}

static double seconds_per_tile(const struct encoder *encoder) {
    double start_s = monotonic_s();
    const char *fault = edgekit_engine_run(encoder->engine, &encoder->call);
    if (fault) {
        give_up(BAD_INPUT, NULL, "The picture encoder cannot compute a tile: %s.", fault);
    }
    return monotonic_s() - start_s;
}

static uint64_t answer_fixed_prompt(struct work *work, enum showing showing) {
    work->held.count = 0;
    struct trial trial = time_reply(work, work->job->new_tokens, (struct json){0});
    int has_tile = work->encoder.engine && work->job->workload == FIXED;
    double tile_s = has_tile ? seconds_per_tile(&work->encoder) : 0;
    begin_trial(trial, showing);
    if (has_tile) {
        put_number("tile_s", tile_s);
    }
    end_event();
    return trial.new_tokens;
}

// A turn's prompt is its pieces, with the earlier replies between them. `replies` has those one
// after another, and each ends with -1.
static void fill_prompt(struct tokens *prompt, struct json pieces, const int32_t *replies,
                        const int32_t *end) {
    prompt->count = 0;
    FOR_EACH(piece, pieces) {
        append_ids(prompt, piece);
        for (; replies < end && *replies >= 0 && prompt->count < prompt->room; replies++) {
            prompt->ids[prompt->count++] = *replies;
        }
        replies += replies < end;
    }
    if (!prompt->count || prompt->count == prompt->room) {
        give_up(BAD_INPUT, NULL, "A conversation is empty, or outgrows the context of %u tokens.",
                prompt->room);
    }
}

static uint64_t hold_conversation(struct work *work, struct json turns, enum showing showing,
                                  uint32_t number) {
    size_t room = 1;
    FOR_EACH(turn, turns) {
        room += work->held.room < work->job->new_tokens ? work->held.room : work->job->new_tokens;
        room++;
    }
    int32_t *replies = allocated(room, sizeof *replies);
    int32_t *end = replies;
    uint64_t tokens = 0;
    work->held.count = 0;
    FOR_EACH(turn, turns) {
        fill_prompt(&work->prompt, turn, replies, end);
        struct trial trial = time_reply(work, work->job->new_tokens, work->job->stop_ids);
        memcpy(end, work->held.ids + work->prompt.count, trial.reply_tokens * sizeof *end);
        end += trial.reply_tokens;
        *end++ = -1;
        tokens += trial.new_tokens;
        if (showing != HIDDEN) {
            begin_trial(trial, showing);
            put_number("repeat", number);
            end_event();
        }
    }
    free(replies);
    return tokens;
}

static uint64_t one_pass(struct work *work, enum showing showing, uint32_t number) {
    if (work->job->workload != CONVERSATION) {
        return answer_fixed_prompt(work, showing);
    }
    uint64_t tokens = 0;
    FOR_EACH(turns, work->job->conversation_ids) {
        tokens += hold_conversation(work, turns, showing, number);
    }
    return tokens;
}

static uint64_t sustain(void *work) {
    return one_pass(work, TIMED, 0);
}

static uint64_t converse(void *work) {
    return one_pass(work, HIDDEN, 0);
}

static uint64_t prefill(void *subject) {
    struct work *work = subject;
    work->held.count = 0;
    return time_reply(work, 1, (struct json){0}).prompt_tokens;
}

// It follows the prompt, which prefill has left in the cache.
static uint64_t decode(void *subject) {
    struct work *work = subject;
    return time_reply(work, work->job->new_tokens - 1, (struct json){0}).new_tokens;
}

void run_phase(const char *name, step *once, void *subject, double seconds) {
    double start_s = monotonic_s();
    uint64_t repeats = 0;
    uint64_t tokens = 0;
    do {
        tokens += once(subject);
        repeats++;
    } while (monotonic_s() - start_s < seconds);
    begin_event("phase");
    put_text("name", name);
    put_number("start_s", start_s);
    put_number("end_s", monotonic_s());
    put_number("repeats", (double)repeats);
    put_number("tokens", (double)tokens);
    end_event();
}

// Repeats the reference's ids to the prompt's length.
static void fill_fixed_prompt(struct work *work, const struct bundle *bundle) {
    struct tokens *prompt = &work->prompt;
    append_ids(prompt, json_member(json_member(bundle->manifest, "reference"), "prompt_ids"));
    for (size_t n = prompt->count; n < work->job->prompt_tokens; n++) {
        prompt->ids[n] = prompt->ids[n - prompt->count];
    }
    prompt->count = work->job->prompt_tokens;
}

void run_trials(struct work *work, const struct bundle *bundle) {
    const struct job *job = work->job;
    if (job->workload != CONVERSATION) {
        fill_fixed_prompt(work, bundle);
    }
    uint32_t passes = job->warmup + (job->workload == SUSTAINED ? 0 : job->repeats);
    for (uint32_t number = 0; number < passes; number++) {
        one_pass(work, number < job->warmup ? WARMUP : TIMED, number);
    }
    if (job->workload == SUSTAINED) {
        run_phase("sustained", sustain, work, job->duration_s);
    } else if (job->phase_s > 0 && job->workload == CONVERSATION) {
        run_phase("conversation", converse, work, job->phase_s);
    } else if (job->phase_s > 0) {
        run_phase("prefill", prefill, work, job->phase_s);
        if (job->new_tokens > 1) {
            run_phase("decode", decode, work, job->phase_s);
        }
    }
}
