#include "jobs.h"

#include "choices.h"
#include "completions.h"
#include "session/jobs/replies.h"

// The choices of a request are generated one after another.
struct answering {
    struct choices choices;
    struct completion completion;
    // These are of the choice that is under way.
    const struct request *request;
    struct generation *generation;
};

static void prepare_choice(scope *s, job *job);

static void on_token(scope *s, job *job, int32_t token, const struct logprobs *logprobs,
                     struct piece piece) {
    (void)token;
    struct answering *answering = job->state;
    if (!answering->choices.streams) {
        return;
    }
    if (logprobs) {
        note_logprobs(s, &answering->completion, logprobs);
    }
    emit_piece(s, job, &answering->completion, piece);
}

static void on_reply(scope *s, job *job, const struct reply *reply) {
    struct answering *answering = job->state;
    struct completion *completion = &answering->completion;
    if (answering->choices.streams) {
        emit_closing(s, job, completion, reply);
    }
    add_choice(s, completion, reply);
    if (completion->choices->count < answering->choices.options->count &&
        reply->ending.reason != FINISH_CANCELLED) {
        job->next = prepare_choice;
        return;
    }
    if (answering->choices.streams && answering->choices.streams_usage) {
        emit_usage(s, job, completion);
    }
    finish_job(s, job, whole_completion(s, completion));
}

static void run_choice(scope *s, job *job) {
    static const struct listener LISTENER = {on_token, on_reply};
    struct answering *answering = job->state;
    if (answering->request->logprobs >= 0) {
        answering->completion.vocabulary = vocabulary_of(s, &job->model->shared->language);
    }
    // The pause that accepts a request comes before any chunk.
    emit_pause(s, job);
    if (answering->choices.streams) {
        emit_opening(s, job, &answering->completion);
    }
    run_generation(job, answering->generation, &LISTENER);
}

static void prepare_choice(scope *s, job *job) {
    struct answering *answering = job->state;
    // A request may have 256 choices, and each one's grammar and biases may take megabytes.
    job->generation = NULL;
    clear_arena(&job->arena);
    const json *options = json_at(answering->choices.options, answering->completion.choices->count);
    answering->request = request_of_job(s, job, options);
    answering->generation = prepare_generation(s, job, answering->request, run_choice);
}

// The choices lie in the arena of `lasting`.
static void answer_choices(scope *lasting, job *job, struct choices choices, bool is_chat) {
    struct answering *answering = NEW(lasting, struct answering);
    answering->choices = choices;
    answering->completion = new_completion(
        lasting, is_chat, choices.model ? choices.model : "edgekit", choices.per_prompt);
    job->state = answering;
    job->next = prepare_choice;
}

void start_chat(scope *s, job *job) {
    job->reword = with_request_keys;
    string_list variables = template_variables_of(s, &job->model->shared->language);
    scope *lasting = IN_ARENA(s, &job->request_arena);
    answer_choices(lasting, job,
                   read_chat_choices(lasting, job->request, job->work.client, &variables), true);
}

void start_completion(scope *s, job *job) {
    job->reword = with_request_keys;
    scope *lasting = IN_ARENA(s, &job->request_arena);
    answer_choices(lasting, job, read_text_choices(lasting, job->request, job->work.client), false);
}
