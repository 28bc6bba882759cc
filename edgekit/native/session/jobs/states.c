#include "states.h"

#include "replies.h"
#include "session/cache/state_files.h"
#include "session/session.h"

struct saving {
    struct opening opening;
    struct goal goal;
    // The places at which the file gets a recurrent state, and how many of them have theirs.
    struct snapshots snapshots;
    size_t taken;
};

static struct decoder *copyable_decoder(scope *s, const job *job) {
    struct decoder *decoder = decoder_of(s, job->model);
    if (!job->work.path) {
        refuse(s, "This needs the path of a state file.");
    }
    check_can_be_copied(s, decoder);
    return decoder;
}

static const json *result_of(scope *s, const struct decoder *decoder) {
    return JSON_OBJECT_OF(s, {"tokens", json_integer(s, (int64_t)decoder->tokens.count)});
}

static void write_state(scope *s, job *job) {
    struct saving *saving = job->state;
    struct decoder *decoder = decoder_of(s, job->model);
    struct snapshot *next =
        saving->taken < saving->snapshots.count ? &saving->snapshots.items[saving->taken] : NULL;
    if (!holds_decoder(job)) {
        refuse(s, "Another job was stepped while the state was being saved.");
    }
    struct tokens tokens = decoder->tokens;
    tokens.count = next ? next->seen : tokens.count;
    aim(&saving->goal, tokens, NULL, 0);
    saving->goal.keeps_rest = saving->goal.is_urgent = true;
    if (!reach(s, job, decoder, &saving->goal)) {
        return;
    }
    if (next) {
        take_snapshot(s, decoder);
        next->bytes = NEW_ARRAY(IN_ARENA(s, &job->arena), uint8_t, state_bytes_of(decoder->part));
        copy_state_out(decoder->part, next->bytes);
        saving->taken++;
        return;
    }
    write_state_file(s, job->work.path, bundle_identity(s, &job->model->shared->bundle), decoder,
                     &saving->snapshots);
    finish_job(s, job, result_of(s, decoder));
}

// A prompt that comes again computes its last token, for which a recurrent state must go back by
// one. The file has that earlier state, for the prompt in the sequence and for all of it.
static void plan_snapshots(scope *s, job *job) {
    struct saving *saving = job->state;
    struct session *session = job->model->session;
    const struct decoder *decoder = decoder_of(s, job->model);
    size_t count = decoder->tokens.count;
    if (!count) {
        refuse(s, "The model holds no tokens yet. Give `prompt=`, or generate first.");
    }
    for (size_t n = 0; n < count; n++) {
        if (decoder->tokens.keys[n] < 0) {
            refuse(s,
                   "A state with pictures cannot be saved. Give `prompt=` the text before them.");
        }
    }
    size_t ends[MOST_SAVED_SNAPSHOTS] = {
        session->prompt_length < count ? session->prompt_length : 0, count};
    for (size_t n = 0; n < MOST_SAVED_SNAPSHOTS && state_bytes_of(decoder->part); n++) {
        if (ends[n] > 1) {
            saving->snapshots.items[saving->snapshots.count++].seen = ends[n] - 1;
        }
    }
    session->owner = job->serial;
    job->next = write_state;
}

static void read_opening(scope *s, job *job) {
    struct saving *saving = job->state;
    struct goal *goal = &saving->goal;
    if (!holds_decoder(job)) {
        goal->is_urgent = goal->prompt != NULL;
        goal->prompt = &saving->opening.shared;
        claim_decoder(s, job, &goal->tokens, &(struct origin){0}, goal->tokens.count);
    }
    if (reach(s, job, decoder_of(s, job->model), goal)) {
        job->model->session->prompt_length = saving->opening.prompt_length;
        job->next = plan_snapshots;
    }
}

void start_saving(scope *s, job *job) {
    copyable_decoder(s, job);
    check_may_replace(s, job->work.path);
    scope *lasting = IN_ARENA(s, &job->arena);
    struct saving *saving = job->state = NEW(lasting, struct saving);
    if (!json_is_given(json_get(job->request, "prompt"))) {
        job->next = plan_snapshots;
        return;
    }
    saving->opening =
        opening_of(lasting, &job->model->shared->language, request_of_job(s, job, job->request));
    const struct prompt *shared = &saving->opening.shared;
    aim(&saving->goal, tokens_of_prompt(lasting, shared, shared->ids.count), NULL, 0);
    job->next = read_opening;
}

const json *load_state_result(scope *s, job *job) {
    struct decoder *decoder = copyable_decoder(s, job);
    struct copy copy = read_state_file(s, job->work.path,
                                       bundle_identity(s, &job->model->shared->bundle), decoder);
    restore_copy(s, decoder, &copy);
    disown_sequence(s, job->model->session, copy.snapshots.items[0].seen + 1);
    return result_of(s, decoder);
}
