#include "request.h"

#include "fields.h"
#include "platform/platform.h"
#include "scanning.h"

enum { MOST_BIAS = 100, MOST_LOGPROBS = 20, MOST_VARIABLES = 64, MOST_VARIABLE_CHARACTERS = 16384 };

// clang-format off
static const char *const KEYS[] = {
    "prompt", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty",
    "frequency_penalty", "seed", "logit_bias", "max_tokens", "stop", "logprobs", "json_schema",
    "regex", "grammar", "tools", "tool_choice", "parallel_tool_calls", "continue_final_message",
    "ignore_eos", "raw", "tiles", "template_variables", "cache_salt", "reuse",
};
// clang-format on

bool is_request_key(const char *key) {
    return is_among(key, KEYS, COUNT_OF(KEYS));
}

// Adds the biases under "logit_bias" to `amounts`, whose keys are token ids in one spelling.
static void add_biases(scope *s, json *amounts, struct fields in, uint32_t vocab_size) {
    struct fields biases = inner_fields(s, in, "logit_bias");
    FOR_EACH(amount, biases.object) {
        const char *key = json_key(biases.object, amount_at);
        if (!*key || key[strspn(key, DIGITS)]) {
            refuse_field(s, biases, key, "The key should be a token id");
        }
        require_field(s, biases, key);
        number_field(s, biases, key, -MOST_BIAS, MOST_BIAS, 0);
        double token = strtod(key, NULL);
        if (token >= vocab_size) {
            refuse(s, "`logit_bias=` names a token outside the vocabulary of %u.", vocab_size);
        }
        json_set(s, amounts, format(s, "%u", (uint32_t)token), amount);
    }
}

// The bundle's settings fill in what is absent, unless the temperature is given as 0.
static struct fields with_defaults(scope *s, struct fields in, struct fields bundle) {
    if (!bundle.object || json_double(json_get(in.object, "temperature"), 1) == 0) {
        return in;
    }
    json *settings = json_copy(s, bundle.object, NULL);
    FOR_EACH(value, in.object) {
        json_set(s, settings, json_key(in.object, value_at), json_is_given(value) ? value : NULL);
    }
    return (struct fields){.object = settings};
}

static struct sampling read_sampling(scope *s, struct fields given, struct fields bundle,
                                     uint32_t vocab_size) {
    struct fields in = with_defaults(s, given, bundle);
    struct sampling sampling = {0};
    sampling.temperature = number_field(s, in, "temperature", 0, __DBL_MAX__, 0);
    int64_t top_k = whole_field(s, in, "top_k", 0, INT64_MAX, 0);
    sampling.top_k = (uint32_t)MIN(top_k, vocab_size);
    sampling.top_p = number_field(s, in, "top_p", -__DBL_MAX__, 1, 1);
    if (sampling.top_p <= 0) {
        refuse_field(s, in, "top_p", "Input should be greater than 0");
    }
    sampling.min_p = number_field(s, in, "min_p", 0, 1, 0);
    // These limits are far past any use, and far from where a logit would overflow.
    sampling.repetition_penalty = number_field(s, in, "repetition_penalty", 1e-6, 1e6, 1);
    sampling.presence_penalty = number_field(s, in, "presence_penalty", -2, 2, 0);
    sampling.frequency_penalty = number_field(s, in, "frequency_penalty", -2, 2, 0);
    bool has_seed = whole_field(s, given, "seed", 0, INT64_MAX, -1) >= 0;
    sampling.seed = has_seed ? wrapped_field(s, given, "seed", 0) : random_bits();

    // The bundle's biases always hold, but for the tokens that the request has its own for.
    json *amounts = json_object(s);
    add_biases(s, amounts, bundle, vocab_size);
    add_biases(s, amounts, given, vocab_size);
    FOR_EACH(amount, amounts) {
        int32_t token = (int32_t)strtod(json_key(amounts, amount_at), NULL);
        PUSH(s, &sampling.biases, (struct bias){token, (float)json_double(amount, 0)});
    }
    return sampling;
}

static void add_stops(scope *s, string_list *stops, struct fields in) {
    string_list given = texts_field(s, in, "stop");
    if (is_among("", given.items, given.count)) {
        refuse_field(s, in, "stop", "a stop string cannot be empty");
    }
    PUSH_ALL(s, stops, given.items, given.count);
}

static const json *read_variables(scope *s, struct fields in) {
    container_field(s, in, "template_variables", JSON_OBJECT, MOST_VARIABLES);
    struct fields variables = inner_fields(s, in, "template_variables");
    FOR_EACH(value, variables.object) {
        if (!value->text || character_count(value->text) > MOST_VARIABLE_CHARACTERS) {
            refuse_field(s, variables, json_key(variables.object, value_at),
                         "Input should be a boolean, a number or a string of at most %d characters",
                         MOST_VARIABLE_CHARACTERS);
        }
    }
    return json_count(variables.object) ? variables.object : NULL;
}

static void read_constraints(scope *s, struct fields in, struct request *request) {
    const json *schema = json_get(in.object, "json_schema");
    request->json_schema = json_is_given(schema) ? schema : NULL;
    request->regex = text_field(s, in, "regex");
    request->grammar = text_field(s, in, "grammar");
    if (!!request->json_schema + !!request->regex + !!request->grammar > 1) {
        refuse(s, "Give `%s=` or `%s=`, not both.", request->json_schema ? "json_schema" : "regex",
               request->json_schema && request->regex ? "regex" : "grammar");
    }
    const json *tools = typed_field(s, in, "tools", JSON_ARRAY);
    if ((has_constraint(request) || json_count(tools)) &&
        (request->ignores_eos || request->continues)) {
        refuse(s, "A reply with a constraint or with tools has a start and an end, so it takes "
                  "neither `ignore_eos=True` nor `continue_final_message=True`.");
    }
    const char *choice = text_field(s, in, "tool_choice");
    request->tool_choice = choice ? choice : "auto";
    if (!json_count(tools) && !IS_AMONG(request->tool_choice, "auto", "none")) {
        refuse(s, "`tool_choice=` needs `tools=`.");
    }
    request->parallel_tool_calls = flag_field(s, in, "parallel_tool_calls", true);
    request->tools = checked_tools(s, tools);
}

static void read_caching(scope *s, struct fields in, struct request *request) {
    const char *salt = text_field(s, in, "cache_salt");
    const char *reuse = CHOICE_FIELD(s, in, "reuse", "tokens", "messages", "none");
    request->cache_salt = salt ? salt : "";
    request->reuse = equal(reuse, "none")       ? REUSE_NONE
                     : equal(reuse, "messages") ? REUSE_MESSAGES
                                                : REUSE_TOKENS;
}

struct request read_request(scope *s, const json *options, const struct language *language) {
    struct fields in = {.object = options};
    struct fields bundle = inner_fields(s, (struct fields){language->record, "bundle"}, "sampling");
    refuse_unknown_fields(s, in, KEYS, COUNT_OF(KEYS));

    struct request request = {.prompt = json_get(options, "prompt")};
    int64_t tiles = whole_field(s, in, "tiles", 1, INT64_MAX, 0);
    request.tiles = (uint32_t)MIN(tiles, UINT32_MAX);
    request.is_raw = flag_field(s, in, "raw", false);
    request.continues = flag_field(s, in, "continue_final_message", false);
    request.template_variables = read_variables(s, in);
    request.sampling = read_sampling(s, in, bundle, language->vocab_size);
    request.max_tokens = whole_field(s, in, "max_tokens", 0, INT64_MAX, -1);
    request.logprobs = (int32_t)whole_field(s, in, "logprobs", 0, MOST_LOGPROBS, -1);
    request.ignores_eos = flag_field(s, in, "ignore_eos", false);
    read_constraints(s, in, &request);
    read_caching(s, in, &request);
    add_stops(s, &request.stops, in);
    if (!has_constraint(&request) && !request.ignores_eos) {
        add_stops(s, &request.stops, bundle);
    }
    return request;
}
