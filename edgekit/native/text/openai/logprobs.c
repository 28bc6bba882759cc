#include "logprobs.h"

#include "session/jobs/replies.h"

// OpenAI's number for a token that cannot come.
static const double LOWEST_LOGPROB = -9999;

static json *finite_logprob(scope *s, struct scored_token scored) {
    return json_number(s, scored.logprob < LOWEST_LOGPROB ? LOWEST_LOGPROB : scored.logprob);
}

// A byte that is only a part of a character is spelled as \xe2.
static const char *spelled(scope *s, const struct vocabulary *vocabulary, int32_t token) {
    struct token_bytes spelling = bytes_of_token(vocabulary, token);
    builder text = {0};
    for (size_t at = 0; at < spelling.count;) {
        size_t length = character_bytes(spelling.bytes + at, spelling.count - at);
        if (!length) {
            append_format(s, &text, "\\x%02x", spelling.bytes[at]);
        } else if (!spelling.bytes[at]) {
            append(s, &text, NUL_CHARACTER);
        } else {
            append_bytes(s, &text, spelling.bytes + at, length);
        }
        at += MAX(length, 1);
    }
    return built(&text);
}

static json *chat_entry(scope *s, const struct vocabulary *vocabulary, struct scored_token scored) {
    return JSON_OBJECT_OF(s, {"token", json_string(s, spelled(s, vocabulary, scored.token))},
                          {"logprob", finite_logprob(s, scored)},
                          {"bytes", json_of_token_bytes(s, vocabulary, scored.token)});
}

const json *chat_logprobs(scope *s, const struct vocabulary *vocabulary,
                          const struct logprobs *places, size_t count) {
    json *content = json_array(s);
    for (const struct logprobs *place = places; place < places + count; place++) {
        json *top = json_array(s);
        for (size_t n = 0; n < place->top.count; n++) {
            json_push(s, top, chat_entry(s, vocabulary, place->top.items[n]));
        }
        json *entry = chat_entry(s, vocabulary, place->chosen);
        json_set(s, entry, "top_logprobs", top);
        json_push(s, content, entry);
    }
    return JSON_OBJECT_OF(s, {"content", content});
}

const json *text_logprobs(scope *s, const struct vocabulary *vocabulary,
                          const struct logprobs *places, size_t count, size_t *offset) {
    json *tokens = json_array(s);
    json *chosen = json_array(s);
    json *tops = json_array(s);
    json *offsets = json_array(s);
    for (const struct logprobs *place = places; place < places + count; place++) {
        const char *text = spelled(s, vocabulary, place->chosen.token);
        json_push(s, tokens, json_string(s, text));
        json_push(s, chosen, finite_logprob(s, place->chosen));
        json_push(s, offsets, json_integer(s, (int64_t)*offset));
        *offset += character_count(text);
        json *top = json_object(s);
        for (size_t n = 0; n < place->top.count; n++) {
            struct scored_token scored = place->top.items[n];
            json_set(s, top, spelled(s, vocabulary, scored.token), finite_logprob(s, scored));
        }
        json_push(s, tops, top);
    }
    return JSON_OBJECT_OF(s, {"tokens", tokens}, {"token_logprobs", chosen}, {"top_logprobs", tops},
                          {"text_offset", offsets});
}
