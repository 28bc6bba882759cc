// The request reader. An input is a letter for the kind of job, and then its request.
#include "harness.h"
#include "text/openai/choices.h"
#include "text/prompts/messages.h"
#include "text/request.h"

struct reading {
    char kind;
    const json *given;
};

// Each string of a value that was read is sound, so writing it loses nothing.
static void check_round_trip(scope *s, void *value) {
    const char *text = json_write(s, value);
    const json *again = json_read(s, text, strlen(text), (struct json_rules){.name = "The copy"});
    EXPECT(json_equal(value, again));
    EXPECT(equal(text, json_write(s, again)));
}

// The sampler and the session rely on these, and check none of them again.
static void check_ranges(const struct request *request) {
    const struct sampling *sampling = &request->sampling;
    EXPECT(sampling->temperature >= 0 && __builtin_isfinite(sampling->temperature));
    EXPECT(sampling->top_k <= TOKEN_COUNT && sampling->top_p > 0 && sampling->top_p <= 1);
    EXPECT(sampling->min_p >= 0 && sampling->min_p <= 1 && sampling->repetition_penalty > 0);
    EXPECT(request->max_tokens >= -1 && request->logprobs >= -1 && request->logprobs <= 20);
    bool has_bias[TOKEN_COUNT] = {0};
    for (size_t n = 0; n < sampling->biases.count; n++) {
        struct bias bias = sampling->biases.items[n];
        EXPECT(bias.token >= 0 && bias.token < TOKEN_COUNT && !has_bias[bias.token]);
        EXPECT(bias.amount >= -100 && bias.amount <= 100);
        has_bias[bias.token] = true;
    }
    for (size_t n = 0; n < request->stops.count; n++) {
        EXPECT(*request->stops.items[n]);
    }
    EXPECT(!!request->json_schema + !!request->regex + !!request->grammar <= 1);
    EXPECT(request->tool_choice && request->cache_salt);
}

static void read_options(scope *s, const json *options) {
    const char *record = "{\"sampling\": {\"temperature\": 0.7, \"top_k\": 9, \"stop\": [\"x\"], "
                         "\"logit_bias\": {\"7\": -100}}}";
    struct language language = {
        .record = json_read_start(s, &record, (struct json_rules){.name = "The record"}),
        .vocab_size = TOKEN_COUNT,
    };
    struct request request = read_request(s, options, &language);
    check_ranges(&request);
    if (json_is(json_at(request.prompt, 0), JSON_OBJECT)) {
        check_round_trip(s, checked_messages(s, request.prompt, true));
    }
}

static void read_by_kind(scope *s, void *context) {
    const struct reading *reading = context;
    if (reading->kind == 'g') {
        read_options(s, reading->given);
        return;
    }
    const char *known[] = {"enable_thinking", "reasoning_effort", "verbosity"};
    string_list variables = {.items = known, .count = COUNT_OF(known)};
    struct choices choices = reading->kind == 't'
                                 ? read_text_choices(s, reading->given, NULL)
                                 : read_chat_choices(s, reading->given, "client", &variables);
    EXPECT(choices.options->count && choices.options->count % choices.per_prompt == 0);
    EXPECT(choices.options->count <= 256);
    // A server's client never shares the cache of callers who give no salt.
    EXPECT(reading->kind == 't' || json_text(json_get(json_at(choices.options, 0), "cache_salt")));
    read_options(s, json_at(choices.options, choices.options->count - 1));
}

void fuzz(scope *s, const uint8_t *data, size_t size) {
    if (!size) {
        return;
    }
    struct json_rules rules = {.name = "The request", .is_strict = *data & 1};
    json *given = json_read(s, (const char *)data + 1, size - 1, rules);
    EXPECT(!attempt(s, check_round_trip, given).code);
    if (json_is(given, JSON_OBJECT)) {
        struct fault fault = attempt(s, read_by_kind, &(struct reading){(char)*data, given});
        EXPECT(!fault.code || ends_with(with_request_keys(s, fault.message), "."));
    }
}
