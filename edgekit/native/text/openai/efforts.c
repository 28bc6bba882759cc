#include "efforts.h"

// The variables by which chat templates turn reasoning on and off.
static const char *const SWITCHES[] = {"enable_thinking", "thinking"};

bool is_effort_key(const char *key) {
    return IS_AMONG(key, "reasoning_effort", "reasoning", "enable_thinking", "thinking", "think",
                    "verbosity");
}

static const json *effort_field(scope *s, struct fields in, const char *key) {
    CHOICE_FIELD(s, in, key, "none", "minimal", "low", "medium", "high", "xhigh", "max");
    return json_get(in.object, key);
}

// Returns OpenRouter's place for the effort. A reply has its reasoning whole, which serves as any
// summary.
static struct fields reasoning_of(scope *s, struct fields request) {
    static const char *const KEYS[] = {"effort", "enabled", "exclude", "summary"};
    struct fields reasoning = inner_fields(s, request, "reasoning");
    refuse_unknown_fields(s, reasoning, KEYS, COUNT_OF(KEYS));
    text_field(s, reasoning, "summary");
    if (flag_field(s, reasoning, "exclude", false)) {
        refuse_field(s, reasoning, "exclude", "Input should be false");
    }
    return reasoning;
}

// Returns DeepSeek's switch as a boolean, or NULL.
static const json *thinking_of(scope *s, struct fields request) {
    struct fields thinking = inner_fields(s, request, "thinking");
    if (!thinking.object) {
        return NULL;
    }
    refuse_unknown_fields(s, thinking, &(const char *){"type"}, 1);
    require_field(s, thinking, "type");
    return json_bool(s, equal(CHOICE_FIELD(s, thinking, "type", "enabled", "disabled"), "enabled"));
}

static const json *first_of_kind(enum json_kind kind, const json *const *values, size_t count) {
    for (size_t n = 0; n < count; n++) {
        if (json_is(values[n], kind)) {
            return values[n];
        }
    }
    return NULL;
}

static void set_if_known(scope *s, json *variables, const string_list *known, const char *name,
                         const json *wish) {
    json_set(s, variables, name, is_among(name, known->items, known->count) ? wish : NULL);
}

json *effort_variables(scope *s, struct fields request, const string_list *known) {
    struct fields reasoning = reasoning_of(s, request);
    // Ollama's key is a switch or an effort.
    const json *think = json_get(request.object, "think");
    const json *efforts[] = {
        effort_field(s, request, "reasoning_effort"),
        effort_field(s, reasoning, "effort"),
        json_is(think, JSON_BOOL) ? NULL : effort_field(s, request, "think"),
    };
    const json *effort = first_of_kind(JSON_STRING, efforts, COUNT_OF(efforts));
    const json *switches[] = {
        typed_field(s, request, "enable_thinking", JSON_BOOL),
        think,
        typed_field(s, reasoning, "enabled", JSON_BOOL),
        thinking_of(s, request),
        effort ? json_bool(s, !IS_AMONG(effort->text, "none", "minimal")) : NULL,
    };
    const json *thinks = first_of_kind(JSON_BOOL, switches, COUNT_OF(switches));

    json *variables = json_object(s);
    for (size_t n = 0; n < COUNT_OF(SWITCHES); n++) {
        set_if_known(s, variables, known, SWITCHES[n], thinks);
    }
    // A template with a switch may refuse an effort that means "off".
    bool is_switched_off = json_count(variables) && !json_is_true(thinks);
    set_if_known(s, variables, known, "reasoning_effort", is_switched_off ? NULL : effort);
    CHOICE_FIELD(s, request, "verbosity", "low", "medium", "high");
    set_if_known(s, variables, known, "verbosity", json_get(request.object, "verbosity"));
    return variables;
}
