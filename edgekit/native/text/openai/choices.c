#include "choices.h"

#include "base/sha256.h"
#include "client_keys.h"
#include "efforts.h"
#include "messages.h"
#include "text/request.h"

enum {
    MOST_CHOICES = 16,
    MOST_STOPS = 16,
    MOST_STOP_CHARACTERS = 256,
    // OpenAI's default for raw text.
    COMPLETION_TOKENS = 16,
    // As at llama.cpp, this `max_tokens` sets no limit, this `top_k` is off, and this `seed` is a
    // random one.
    UNSET = -1,
};

// These keys are options under their own names. OpenAI has only the first four, and other local
// servers know most of the rest too.
static const char *const SHARED_OPTIONS[] = {
    "temperature", "presence_penalty",   "frequency_penalty", "logit_bias",
    "min_p",       "repetition_penalty", "ignore_eos",        "regex",
};
static const char *const CHAT_OPTIONS[] = {"tools", "parallel_tool_calls", "continue_final_message",
                                           "tiles"};
// Each of these tells clients apart. Some clients send an object.
static const char *const CLIENT_KEYS[] = {"user", "safety_identifier", "cache_salt",
                                          "prompt_cache_key"};

static bool is_shared_key(const char *key) {
    return is_among(key, SHARED_OPTIONS, COUNT_OF(SHARED_OPTIONS)) ||
           is_among(key, CLIENT_KEYS, COUNT_OF(CLIENT_KEYS)) ||
           IS_AMONG(key, "model", "stream", "stream_options", "n", "max_tokens", "stop", "top_p",
                    "top_k", "seed", "response_format", "grammar", "cache_prompt", "logprobs");
}

static bool is_chat_key(const char *key) {
    return is_shared_key(key) || is_effort_key(key) ||
           is_among(key, CHAT_OPTIONS, COUNT_OF(CHAT_OPTIONS)) ||
           IS_AMONG(key, "messages", "max_completion_tokens", "top_logprobs", "tool_choice",
                    "chat_template_kwargs", "add_generation_prompt");
}

static bool is_text_key(const char *key) {
    return is_shared_key(key) || equal(key, "prompt");
}

static void pass_on(scope *s, json *options, struct fields in, const char *const *keys,
                    size_t count) {
    for (size_t n = 0; n < count; n++) {
        json_set(s, options, keys[n], json_get(in.object, keys[n]));
    }
}

static int64_t limit_field(scope *s, struct fields in, const char *key, int64_t otherwise) {
    int64_t tokens = whole_field(s, in, key, INT64_MIN, INT64_MAX, otherwise);
    if (tokens < 1 && tokens != UNSET) {
        refuse_field(s, in, key, "give 1 or more, or %d for no limit", UNSET);
    }
    return tokens;
}

static json *unless_unset(scope *s, int64_t number) {
    return number == UNSET ? NULL : json_integer(s, number);
}

static json *stops_of(scope *s, struct fields in) {
    string_list given = texts_field(s, in, "stop");
    json *stops = json_array(s);
    for (size_t n = 0; n < given.count; n++) {
        if (n == MOST_STOPS || character_count(given.items[n]) > MOST_STOP_CHARACTERS) {
            refuse_field(s, in, "stop", "there may be %d stop strings of %d characters", MOST_STOPS,
                         MOST_STOP_CHARACTERS);
        }
        json_push(s, stops, *given.items[n] ? json_string(s, given.items[n]) : NULL);
    }
    return stops;
}

static const json *schema_of(scope *s, struct fields in) {
    struct fields wanted = inner_fields(s, in, "response_format");
    if (!wanted.object) {
        return NULL;
    }
    require_field(s, wanted, "type");
    const char *type = CHOICE_FIELD(s, wanted, "type", "text", "json_object", "json_schema");
    struct fields named = inner_fields(s, wanted, "json_schema");
    if (named.object) {
        require_field(s, named, "schema");
    }
    // llama.cpp has the schema beside the type.
    const json *schema = typed_field(s, named.object ? named : wanted, "schema", JSON_OBJECT);
    if (!schema && equal(type, "json_schema")) {
        refuse(s, "A response_format of the type json_schema needs its schema.");
    }
    if (equal(type, "text")) {
        return NULL;
    }
    return schema ? schema : JSON_OBJECT_OF(s, {"type", json_string(s, "object")});
}

// Sets the options that keep a client's prompts from all others. Many people may be one client, as
// behind one address, so a client without a key reuses only whole messages.
static void set_caching(scope *s, json *options, struct fields in, const char *client) {
    json *identity = JSON_OBJECT_OF(s, {"client", json_string(s, client)});
    pass_on(s, identity, in, CLIENT_KEYS, COUNT_OF(CLIENT_KEYS));
    bool has_key = false;
    for (size_t n = 0; n < COUNT_OF(CLIENT_KEYS); n++) {
        has_key |= has_content(json_get(in.object, CLIENT_KEYS[n]));
    }
    if (client || has_key) {
        // The cache keeps the salt, and a key may be megabytes long.
        const char *text = json_write(s, identity);
        struct digest salt = sha256(text, strlen(text));
        json_set(s, options, "cache_salt", json_string(s, copied(s, salt.hex)));
    }
    const char *reuse = client && !has_key ? "messages" : "tokens";
    bool is_allowed = flag_field(s, in, "cache_prompt", true);
    json_set(s, options, "reuse", json_string(s, is_allowed ? reuse : "none"));
}

// Returns the options that both kinds of request have.
static json *shared_options(scope *s, struct fields in, const char *client) {
    // To clients a `top_p` of 0 means the likeliest token alone, and so does this share.
    static const double SMALLEST_SHARE = 1e-9;
    const json *top_p = json_get(in.object, "top_p");
    int64_t top_k = whole_field(s, in, "top_k", UNSET, INT64_MAX, 0);
    const json *grammar = typed_field(s, in, "grammar", JSON_STRING);
    json *options = JSON_OBJECT_OF(
        s, {"stop", stops_of(s, in)},
        {"top_p", json_double(top_p, 1) == 0 ? json_number(s, SMALLEST_SHARE) : top_p},
        {"top_k", top_k == UNSET ? json_integer(s, 0) : json_get(in.object, "top_k")},
        {"json_schema", schema_of(s, in)}, {"grammar", has_content(grammar) ? grammar : NULL});
    pass_on(s, options, in, SHARED_OPTIONS, COUNT_OF(SHARED_OPTIONS));
    set_caching(s, options, in, client);
    return options;
}

// Makes `n` choices of each prompt. Their seeds count up from the request's.
static struct choices choices_of(scope *s, struct fields in, const json *prompts,
                                 const json *options) {
    struct choices choices = {
        .options = json_array(s),
        .per_prompt = (size_t)whole_field(s, in, "n", 1, MOST_CHOICES, 1),
        .model = text_field(s, in, "model"),
        .streams = flag_field(s, in, "stream", true),
        .streams_usage =
            flag_field(s, inner_fields(s, in, "stream_options"), "include_usage", false),
    };
    bool has_seed = whole_field(s, in, "seed", INT64_MIN, INT64_MAX, UNSET) != UNSET;
    unsigned long long seed = wrapped_field(s, in, "seed", 0);
    FOR_EACH(prompt, prompts) {
        for (size_t n = 0; n < choices.per_prompt; n++) {
            json *choice = json_copy(s, options, NULL);
            json_set(s, choice, "prompt", prompt);
            json *own_seed = NEW(s, json);
            *own_seed = (json){.kind = JSON_NUMBER, .text = format(s, "%llu", seed + n)};
            json_set(s, choice, "seed", has_seed ? own_seed : NULL);
            json_push(s, choices.options, choice);
        }
    }
    return choices;
}

static const char *tool_choice_of(scope *s, struct fields in) {
    if (!json_is(json_get(in.object, "tool_choice"), JSON_OBJECT)) {
        return CHOICE_FIELD(s, in, "tool_choice", "auto", "none", "required");
    }
    struct fields named = inner_fields(s, in, "tool_choice");
    require_field(s, named, "type");
    CHOICE_FIELD(s, named, "type", "function");
    struct fields function = inner_fields(s, named, "function");
    require_field(s, function, "name");
    return text_field(s, function, "name");
}

static const json *variables_of(scope *s, struct fields in, const string_list *known) {
    json *variables = effort_variables(s, in, known);
    const json *given = typed_field(s, in, "chat_template_kwargs", JSON_OBJECT);
    FOR_EACH(value, given) {
        json_set(s, variables, json_key(given, value_at), value);
    }
    return variables;
}

struct choices read_chat_choices(scope *s, const json *given, const char *client,
                                 const string_list *variables) {
    struct fields in = {.object = served_keys(s, given, is_chat_key)};
    json *prompts = json_array(s);
    json_push(s, prompts, read_openai_messages(s, in));
    bool continues = flag_field(s, in, "continue_final_message", false);
    if (flag_field(s, in, "add_generation_prompt", !continues) == continues) {
        refuse_field(s, in, NULL,
                     "add_generation_prompt must be the opposite of continue_final_message");
    }
    json *options = shared_options(s, in, client);
    pass_on(s, options, in, CHAT_OPTIONS, COUNT_OF(CHAT_OPTIONS));
    int64_t limit =
        limit_field(s, in, "max_completion_tokens", limit_field(s, in, "max_tokens", UNSET));
    json_set(s, options, "max_tokens", unless_unset(s, limit));
    int64_t top = whole_field(s, in, "top_logprobs", 0, INT64_MAX, 0);
    bool has_logprobs = flag_field(s, in, "logprobs", false) || top;
    json_set(s, options, "logprobs", has_logprobs ? json_integer(s, top) : NULL);
    json_set(s, options, "tool_choice", json_string(s, tool_choice_of(s, in)));
    json_set(s, options, "template_variables", variables_of(s, in, variables));
    return choices_of(s, in, prompts, options);
}

static bool has_only(const json *array, enum json_kind kind) {
    size_t count = 0;
    FOR_EACH(item, array) {
        count += item->kind == kind;
    }
    return json_is(array, JSON_ARRAY) && count == array->count;
}

static const json *raw_prompts_of(scope *s, struct fields in) {
    require_field(s, in, "prompt");
    const json *given = json_get(in.object, "prompt");
    json *prompts = json_array(s);
    if (json_text(given) || has_only(given, JSON_NUMBER)) {
        json_push(s, prompts, given);
        return prompts;
    }
    FOR_EACH(prompt, container_field(s, in, "prompt", JSON_ARRAY, MOST_CHOICES)) {
        if (!json_text(prompt) && !has_only(prompt, JSON_NUMBER)) {
            refuse_field(s, in, "prompt", "Input should be a text, token ids, or a list of either");
        }
    }
    return given;
}

struct choices read_text_choices(scope *s, const json *given, const char *client) {
    struct fields in = {.object = served_keys(s, given, is_text_key)};
    const json *prompts = raw_prompts_of(s, in);
    json *options = shared_options(s, in, client);
    json_set(s, options, "raw", json_bool(s, true));
    json_set(s, options, "logprobs", json_get(in.object, "logprobs"));
    int64_t limit = limit_field(s, in, "max_tokens", COMPLETION_TOKENS);
    json_set(s, options, "max_tokens", unless_unset(s, limit));
    return choices_of(s, in, prompts, options);
}

const char *with_request_keys(scope *s, const char *message) {
    builder text = {0};
    for (const char *mark = strchr(message, '`'); mark; mark = strchr(message, '`')) {
        append_bytes(s, &text, message, (size_t)(++mark - message));
        const char *key = first_bytes(s, mark, strcspn(mark, "=`"));
        message = mark;
        const char *rest = mark + strlen(key);
        if (is_request_key(key) && (starts_with(rest, "=`") || starts_with(rest, "=True`"))) {
            append_format(s, &text, "%s%s", key, rest[1] == '`' ? "" : ": true");
            message = strchr(rest, '`');
        }
    }
    append(s, &text, message);
    return built(&text);
}
