#include "replies.h"

const struct request *request_of_job(scope *s, job *job, const json *options) {
    scope *lasting = IN_ARENA(s, &job->arena);
    struct request *request = NEW(lasting, struct request);
    *request = read_request(lasting, options, &job->model->shared->language);
    request->pictures = job->work.pictures;
    request->picture_count = job->work.picture_count;
    return request;
}

json *reply_as_message(scope *s, const struct ending *ending) {
    json *calls = json_array(s);
    for (size_t n = 0; n < ending->calls.count; n++) {
        json_push(s, calls, call_for_templates(s, &ending->calls.items[n]));
    }
    return JSON_OBJECT_OF(s, {"role", json_string(s, "assistant")},
                          {"content", json_string(s, ending->whole.text)},
                          {"reasoning_content", json_unless_empty(s, ending->whole.reasoning)},
                          {"tool_calls", calls->count ? calls : NULL});
}

const char *name_of_finish(enum finish reason) {
    static const char *const NAMES[] = {
        [FINISH_STOP] = "stop",
        [FINISH_TOOL_CALLS] = "tool_calls",
        [FINISH_LENGTH] = "length",
        [FINISH_CANCELLED] = "cancelled",
    };
    return NAMES[reason];
}

// JSON has no infinity, so a token that cannot come has null.
static json *logprob_of(scope *s, struct scored_token scored) {
    return scored.logprob < -__DBL_MAX__ ? json_null(s) : json_number(s, scored.logprob);
}

static json *json_of_logprobs(scope *s, const struct logprobs *logprobs) {
    json *top = json_array(s);
    for (size_t n = 0; n < logprobs->top.count; n++) {
        json *pair = json_of_ids(s, &logprobs->top.items[n].token, 1);
        json_push(s, pair, logprob_of(s, logprobs->top.items[n]));
        json_push(s, top, pair);
    }
    return JSON_OBJECT_OF(s, {"chosen", logprob_of(s, logprobs->chosen)}, {"top", top});
}

static json *json_of_piece(scope *s, struct piece piece) {
    return JSON_OBJECT_OF(s, {"reasoning", json_unless_empty(s, piece.reasoning)},
                          {"text", json_unless_empty(s, piece.text)});
}

static json *json_of_reply(scope *s, const struct reply *reply) {
    const struct ending *ending = &reply->ending;
    json *calls = json_array(s);
    for (size_t n = 0; n < ending->calls.count; n++) {
        const struct tool_call *call = &ending->calls.items[n];
        json_push(s, calls,
                  JSON_OBJECT_OF(s, {"id", json_string(s, call->id)},
                                 {"name", json_string(s, call->name)},
                                 {"arguments", call->arguments}));
    }
    json *logprobs = json_array(s);
    for (size_t n = 0; n < reply->logprobs.count; n++) {
        json_push(s, logprobs, json_of_logprobs(s, &reply->logprobs.items[n]));
    }
    const id_list *prompt = &reply->prompt->ids;
    const struct member members[] = {
        {"text", json_string(s, ending->whole.text)},
        {"reasoning", json_string(s, ending->whole.reasoning)},
        {"token_ids", json_of_ids(s, reply->token_ids.items, reply->token_ids.count)},
        {"prompt_token_ids", json_of_ids(s, prompt->items, prompt->count)},
        {"finish_reason", json_string(s, name_of_finish(ending->reason))},
        {"tool_calls", calls},
        {"logprobs", logprobs},
        {"cached_tokens", json_integer(s, (int64_t)reply->cached_tokens)},
        {"evicted_tokens", json_integer(s, (int64_t)reply->evicted_tokens)},
        {"near_ties_may_differ", json_bool(s, reply->near_ties_may_differ)},
        {"fault", json_string(s, ending->fault)},
        {"message", reply_as_message(s, ending)},
    };
    return json_of_members(s, members, COUNT_OF(members));
}

static void on_token(scope *s, job *job, int32_t token, const struct logprobs *logprobs,
                     struct piece piece) {
    json *chunk = json_of_piece(s, piece);
    json_set(s, chunk, "token", json_integer(s, token));
    json_set(s, chunk, "logprobs", logprobs ? json_of_logprobs(s, logprobs) : NULL);
    emit_chunk(s, job, chunk);
}

static void on_reply(scope *s, job *job, const struct reply *reply) {
    json *held_back = json_of_piece(s, reply->ending.last);
    if (held_back->count) {
        emit_chunk(s, job, held_back);
    }
    finish_job(s, job, json_of_reply(s, reply));
}

static void run_reply(scope *s, job *job) {
    (void)s;
    static const struct listener LISTENER = {on_token, on_reply};
    run_generation(job, job->state, &LISTENER);
}

void start_reply(scope *s, job *job) {
    job->state = prepare_generation(s, job, request_of_job(s, job, job->request), run_reply);
}

json *json_of_token_bytes(scope *s, const struct vocabulary *vocabulary, int32_t token) {
    struct token_bytes spelling = bytes_of_token(vocabulary, token);
    json *bytes = json_array(s);
    for (size_t n = 0; n < spelling.count; n++) {
        json_push(s, bytes, json_integer(s, spelling.bytes[n]));
    }
    return bytes;
}

const json *spell_tokens(scope *s, job *job) {
    struct language *language = &job->model->shared->language;
    id_list ids = prompt_of_ids(s, language, json_get(job->request, "ids"), 0).ids;
    const struct vocabulary *vocabulary = vocabulary_of(s, language);
    json *spellings = json_array(s);
    for (size_t n = 0; n < ids.count; n++) {
        json_push(s, spellings, json_of_token_bytes(s, vocabulary, ids.items[n]));
    }
    return JSON_OBJECT_OF(s, {"bytes", spellings});
}
