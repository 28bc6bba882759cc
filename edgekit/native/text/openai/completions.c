#include "completions.h"

#include "logprobs.h"
#include "session/jobs/replies.h"

struct completion new_completion(scope *s, bool is_chat, const char *model,
                                 size_t choices_per_prompt) {
    return (struct completion){
        .is_chat = is_chat,
        .id = format(s, "%s-%016llx%08x", is_chat ? "chatcmpl" : "cmpl",
                     (unsigned long long)random_bits(), (uint32_t)random_bits()),
        .model = model,
        .created_s = unix_time_s(),
        .choices_per_prompt = choices_per_prompt,
        .choices = json_array(s),
        .unsent.arena = s->arena,
    };
}

static json *count_of(scope *s, size_t count) {
    return json_integer(s, (int64_t)count);
}

static json *array_of_one(scope *s, const json *item) {
    json *array = json_array(s);
    json_push(s, array, item);
    return array;
}

static json *object_with(scope *s, const struct completion *completion, const char *chat_kind,
                         const json *choices) {
    const char *kind = completion->is_chat ? chat_kind : "text_completion";
    return JSON_OBJECT_OF(s, {"id", json_string(s, completion->id)},
                          {"created", json_integer(s, completion->created_s)},
                          {"model", json_string(s, completion->model)},
                          {"object", json_string(s, kind)}, {"choices", choices});
}

// The chunk has no choice if that is NULL.
static json *chunk_with(scope *s, const struct completion *completion, const json *choice) {
    return object_with(s, completion, "chat.completion.chunk", array_of_one(s, choice));
}

static json *choice_with(scope *s, const struct completion *completion, size_t index,
                         const struct logprobs *places, size_t count, size_t *offset) {
    const struct vocabulary *vocabulary = completion->vocabulary;
    const json *logprobs = !count ? json_null(s)
                           : completion->is_chat
                               ? chat_logprobs(s, vocabulary, places, count)
                               : text_logprobs(s, vocabulary, places, count, offset);
    return JSON_OBJECT_OF(s, {"index", count_of(s, index)}, {"logprobs", logprobs},
                          {"finish_reason", json_null(s)});
}

// Returns the choice of the next chunk, which takes the log probabilities that are unsent.
static json *next_choice(scope *s, struct completion *completion, const char *key,
                         const json *value) {
    json *choice = choice_with(s, completion, completion->choices->count, completion->unsent.items,
                               completion->unsent.count, &completion->offset);
    completion->unsent.count = 0;
    json_set(s, choice, key, value);
    return choice;
}

static void set_ending(scope *s, json *choice, const struct ending *ending) {
    json_set(s, choice, "finish_reason", json_string(s, name_of_finish(ending->reason)));
    json_set(s, choice, "fault", json_unless_empty(s, ending->fault));
}

static json *call_object(scope *s, const struct tool_call *call) {
    json *function =
        JSON_OBJECT_OF(s, {"name", json_string(s, call->name)},
                       {"arguments", json_string(s, json_write_spaced(s, call->arguments))});
    return JSON_OBJECT_OF(s, {"id", json_string(s, call->id)}, {"type", json_string(s, "function")},
                          {"function", function});
}

static void emit_delta(scope *s, job *job, struct completion *completion, const json *delta) {
    emit_chunk(s, job, chunk_with(s, completion, next_choice(s, completion, "delta", delta)));
}

void emit_opening(scope *s, job *job, struct completion *completion) {
    completion->offset = 0;
    if (completion->is_chat) {
        emit_delta(s, job, completion,
                   JSON_OBJECT_OF(s, {"role", json_string(s, "assistant")},
                                  {"content", json_string(s, "")}));
    }
}

static void emit_text(scope *s, job *job, struct completion *completion, const char *key,
                      const json *text) {
    if (text && completion->is_chat) {
        emit_delta(s, job, completion, JSON_OBJECT_OF(s, {key, text}));
    } else if (text) {
        emit_chunk(s, job, chunk_with(s, completion, next_choice(s, completion, "text", text)));
    }
}

void emit_piece(scope *s, job *job, struct completion *completion, struct piece piece) {
    emit_text(s, job, completion, "reasoning_content", json_unless_empty(s, piece.reasoning));
    emit_text(s, job, completion, "content", json_unless_empty(s, piece.text));
}

// A call is sent once it is whole, so that no client acts on one that was cut short.
void emit_closing(scope *s, job *job, struct completion *completion, const struct reply *reply) {
    emit_piece(s, job, completion, reply->ending.last);
    for (size_t n = 0; n < reply->ending.calls.count; n++) {
        json *call = call_object(s, &reply->ending.calls.items[n]);
        json_set(s, call, "index", count_of(s, n));
        emit_delta(s, job, completion, JSON_OBJECT_OF(s, {"tool_calls", array_of_one(s, call)}));
    }
    json *choice = completion->is_chat ? next_choice(s, completion, "delta", json_object(s))
                                       : next_choice(s, completion, "text", json_string(s, ""));
    set_ending(s, choice, &reply->ending);
    json *chunk = chunk_with(s, completion, choice);
    json_set(s, chunk, "evicted_tokens",
             completion->is_chat ? count_of(s, reply->evicted_tokens) : NULL);
    emit_chunk(s, job, chunk);
}

void note_logprobs(scope *s, struct completion *completion, const struct logprobs *logprobs) {
    PUSH(s, &completion->unsent, *logprobs);
}

static json *usage_of(scope *s, const struct completion *completion) {
    __typeof__(completion->tokens) tokens = completion->tokens;
    json *details = JSON_OBJECT_OF(s, {"cached_tokens", count_of(s, tokens.cached)});
    return JSON_OBJECT_OF(s, {"prompt_tokens", count_of(s, tokens.prompt)},
                          {"completion_tokens", count_of(s, tokens.new)},
                          {"total_tokens", count_of(s, tokens.prompt + tokens.new)},
                          {"prompt_tokens_details", details},
                          {"evicted_tokens", count_of(s, tokens.evicted)});
}

void emit_usage(scope *s, job *job, const struct completion *completion) {
    json *chunk = chunk_with(s, completion, NULL);
    json_set(s, chunk, "usage", usage_of(s, completion));
    emit_chunk(s, job, chunk);
}

static json *message_of(scope *s, const struct ending *ending) {
    json *calls = json_array(s);
    for (size_t n = 0; n < ending->calls.count; n++) {
        json_push(s, calls, call_object(s, &ending->calls.items[n]));
    }
    const char *content = calls->count && !*ending->whole.text ? NULL : ending->whole.text;
    return JSON_OBJECT_OF(s, {"role", json_string(s, "assistant")},
                          {"content", json_string(s, content)},
                          {"tool_calls", calls->count ? calls : NULL},
                          {"reasoning_content", json_unless_empty(s, ending->whole.reasoning)});
}

void add_choice(scope *s, struct completion *completion, const struct reply *reply) {
    size_t index = completion->choices->count;
    if (index % completion->choices_per_prompt == 0) {
        completion->tokens.prompt += reply->prompt->ids.count;
        completion->tokens.cached += reply->cached_tokens;
    }
    completion->tokens.new += reply->token_ids.count;
    completion->tokens.evicted = MAX(completion->tokens.evicted, reply->evicted_tokens);

    json *choice = choice_with(s, completion, index, reply->logprobs.items, reply->logprobs.count,
                               &(size_t){0});
    set_ending(s, choice, &reply->ending);
    if (completion->is_chat) {
        json_set(s, choice, "message", message_of(s, &reply->ending));
    } else {
        json_set(s, choice, "text", json_string(s, reply->ending.whole.text));
    }
    // The choice is kept as text, which is far smaller than its tree. The writer copies the
    // spelling of a number as it is.
    scope *lasting = IN_ARENA(s, completion->choices->arena);
    json *written = NEW(lasting, json);
    *written = (json){.kind = JSON_NUMBER, .text = copied(lasting, json_write(s, choice))};
    json_push(s, completion->choices, written);
}

const json *whole_completion(scope *s, const struct completion *completion) {
    json *whole = object_with(s, completion, "chat.completion", completion->choices);
    json_set(s, whole, "usage", usage_of(s, completion));
    return whole;
}
