#include "token_ids.h"

#include "replies.h"
#include "session/batches/lanes.h"
#include "session/session.h"
#include "text/fields.h"

struct scoring {
    struct prompt prompt;
    struct goal goal;
};

static void compute_logits(scope *s, job *job) {
    struct scoring *scoring = job->state;
    struct session *session = job->model->session;
    struct goal *goal = &scoring->goal;
    if (!holds_decoder(job)) {
        goal->is_urgent = true;
        claim_decoder(s, job, &goal->tokens, &(struct origin){0}, goal->next_row);
    }
    session->prompt_length = goal->tokens.count;
    if (reach(s, job, session->prefixes.decoder, goal)) {
        finish_job(s, job, json_object(s));
    }
}

void start_logits(scope *s, job *job) {
    struct decoder *decoder = decoder_of(s, job->model);
    struct language *language = &job->model->shared->language;
    scope *lasting = IN_ARENA(s, &job->arena);
    struct fields in = {.object = job->request};
    struct scoring *scoring = job->state = NEW(lasting, struct scoring);
    const json *after = typed_field(s, in, "after", JSON_OBJECT);
    int64_t kept = whole_field(s, in, "keep", 0, (int64_t)decoder->tokens.count, -1);
    struct tokens before = decoder->tokens;
    before.count = (size_t)MAX(kept, 0);
    if (after) {
        scoring->prompt = prompt_of(lasting, language, request_of_job(s, job, after));
        before = tokens_of_prompt(s, &scoring->prompt, scoring->prompt.ids.count);
    }
    const json *given = json_get(job->request, "ids");
    id_list ids = {0};
    if (json_count(given) || !before.count) {
        ids = prompt_of_ids(s, language, given, 0).ids;
    }
    size_t count = before.count + ids.count;
    if (count > decoder->capacity) {
        refuse_length(s, count, decoder->capacity, false);
    }
    size_t rows = (size_t)whole_field(s, in, "rows", 0, (int64_t)count, 1);
    if (job->work.output_count != rows * decoder->vocab_size) {
        refuse(s, "The output must have room for %zu rows of %u logits.", rows,
               decoder->vocab_size);
    }
    struct tokens tokens = new_tokens(lasting, count);
    copy_tokens(&tokens, &before, 0, before.count);
    for (size_t n = 0; n < ids.count; n++) {
        push_token(&tokens, ids.items[n]);
    }
    aim(&scoring->goal, tokens, job->work.output, rows);
    scoring->goal.prompt = &scoring->prompt;
    if (kept > 0 && !after) { // The model's own sequence goes on, and keeps its origin.
        job->model->session->owner = job->serial;
    } else {
        claim_decoder(s, job, &tokens, &(struct origin){0}, count - rows);
    }
    job->next = compute_logits;
}

static void on_token(scope *s, job *job, int32_t token, const struct logprobs *logprobs,
                     struct piece piece) {
    (void)logprobs, (void)piece;
    emit_chunk(s, job, JSON_OBJECT_OF(s, {"token", json_integer(s, token)}));
}

static void on_reply(scope *s, job *job, const struct reply *reply) {
    const id_list *ids = &reply->token_ids;
    finish_job(s, job,
               JSON_OBJECT_OF(s, {"token_ids", json_of_ids(s, ids->items, ids->count)},
                              {"cached_tokens", json_integer(s, (int64_t)reply->cached_tokens)}));
}

void start_tokens(scope *s, job *job) {
    static const struct listener LISTENER = {on_token, on_reply};
    scope *lasting = IN_ARENA(s, &job->arena);
    struct request *request = NEW(lasting, struct request);
    *request = read_request(lasting, job->request,
                            &(struct language){.vocab_size = job->model->info.vocab_size});
    if (has_constraint(request) || request->tools.count || request->stops.count) {
        refuse(s, "A reply without text takes no form, tools or stop strings.");
    }
    run_generation(job, generation_of_ids(s, job, request), &LISTENER);
}

static void finish_tile(scope *s, job *job) {
    double seconds = job->model->computed_s - *(double *)job->state;
    finish_job(s, job, JSON_OBJECT_OF(s, {"seconds", json_number(s, seconds)}));
}

void start_tile(scope *s, job *job) {
    const json *text = job->model->shared->language.record;
    const json *tiling = json_get(text, "tiling");
    if (!json_is_given(tiling)) {
        refuse(s, "This model takes no pictures.");
    }
    scope *lasting = IN_ARENA(s, &job->arena);
    size_t side = whole_in(s, tiling, "tile_size", 1, 1 << 12);
    struct tile tile = {.pixels = NEW_ARRAY(s, uint8_t, 3 * side * side)};
    edgekit_call call = call_of_tile(lasting, text, &tile);
    double *start_s = job->state = NEW(lasting, double);
    *start_s = job->model->computed_s;
    job->next = finish_tile;
    compute(s, job, &job->model->parts[EDGEKIT_ENCODER], &call);
}

const json *reset_result(scope *s, job *job) {
    struct session *session = job->model->session;
    truncate_decoder(decoder_of(s, job->model), 0);
    forget_prefixes(&session->kept);
    close_lanes(job->model, false);
    disown_sequence(s, session, 0);
    return json_object(s);
}

const json *status_result(scope *s, job *job) {
    const struct decoder *decoder = decoder_of(s, job->model);
    json *computed = json_array(s);
    for (size_t role = 0; role < EDGEKIT_ROLES; role++) {
        json_push(s, computed, json_integer(s, (int64_t)job->model->parts[role].computed_tokens));
    }
    return JSON_OBJECT_OF(s, {"length", json_integer(s, (int64_t)decoder->tokens.count)},
                          {"evicted_tokens", json_integer(s, (int64_t)decoder->evicted)},
                          {"computed_tokens", computed});
}
