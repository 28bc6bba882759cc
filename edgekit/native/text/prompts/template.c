#include "template.h"

#include "messages.h"
#include "phrases.h"
#include "text/jinja/lexer.h"

// This takes the place of a content in a probe. It is for private use, so no template contains it.
#define STAND_IN "\uE000"

static bool has_name(const struct index *names, const char *name) {
    return position_in(names, name) < names->keys.count;
}

// What a template's source tells of the names that it uses.
struct source_names {
    // Those that a statement sets.
    struct index assigned;
    // Those that are tested for having a value, or are given a default.
    struct index asked;
    // The attributes that it reads, and its strings, any of which may be a key.
    struct index keys;
};

static void note_name(scope *s, struct index *names, const char *name) {
    if (!has_name(names, name)) {
        add_to_index(s, names, name);
    }
}

static const char *word_at(const jinja_words *words, size_t position) {
    return position < words->count ? words->items[position].text : "";
}

static bool is_asked(const jinja_words *words, size_t position) {
    const char *sign = word_at(words, position + 1);
    const char *test = word_at(words, position + 2);
    if (equal(sign, "is")) {
        test = equal(test, "not") ? word_at(words, position + 3) : test;
        return IS_AMONG(test, "defined", "undefined", "none");
    }
    return equal(sign, "|") && IS_AMONG(test, "default", "d");
}

static struct source_names names_in(scope *s, const char *source) {
    struct source_names names = {0};
    jinja_words words = words_of_jinja(s, source);
    for (size_t n = 0; n < words.count; n++) {
        const char *word = words.items[n].text;
        const char *before = word_at(&words, n - 1);
        bool is_name = words.items[n].kind == WORD_NAME;
        if (words.items[n].kind == WORD_STRING && word[1]) {
            note_name(s, &names.keys, first_bytes(s, word + 1, strlen(word) - 2));
        } else if (is_name && equal(before, ".")) {
            note_name(s, &names.keys, word);
        } else if (is_name && IS_AMONG(before, "set", "macro")) {
            note_name(s, &names.assigned, word);
        } else if (is_name && !equal(before, "|") && is_asked(&words, n)) {
            note_name(s, &names.asked, word);
        }
    }
    return names;
}

static bool is_set_for_it(const struct chat_template *template, const char *name) {
    return json_get(template->special_tokens, name) ||
           IS_AMONG(name, "messages", "add_generation_prompt", "tools", "documents",
                    "raise_exception", "strftime_now", "loop", "range", "dict", "namespace");
}

// A template sets its own default for a variable only after it has asked whether there is a value.
static string_list variables_of(scope *s, const struct chat_template *template,
                                const struct source_names *names) {
    string_list variables = {0};
    const string_list *undeclared = &template->jinja.undeclared;
    for (size_t n = 0; n < undeclared->count; n++) {
        const char *name = undeclared->items[n];
        if (!has_name(&names->assigned, name) && !has_name(&names->asked, name) &&
            !is_set_for_it(template, name)) {
            PUSH(s, &variables, name);
        }
    }
    for (size_t n = 0; n < names->asked.keys.count; n++) {
        if (!is_set_for_it(template, names->asked.keys.items[n])) {
            PUSH(s, &variables, names->asked.keys.items[n]);
        }
    }
    return sorted_texts(s, &variables);
}

static const char *reasoning_key_of(const struct source_names *names) {
    static const char *const KEYS[] = {REASONING_KEY, "thinking", "reasoning", "thought"};
    for (size_t n = 0; n < COUNT_OF(KEYS); n++) {
        if (has_name(&names->keys, KEYS[n])) {
            return KEYS[n];
        }
    }
    return REASONING_KEY;
}

struct chat_template *read_chat_template(scope *s, const json *record) {
    if (!has_chat_template(record)) {
        return NULL;
    }
    struct chat_template *template = NEW(s, struct chat_template);
    template->source = json_text(json_get(record, "chat_template"));
    template->jinja = read_jinja(s, template->source);
    const json *special_tokens = json_get(record, "special_tokens");
    template->special_tokens = json_is(special_tokens, JSON_OBJECT) ? special_tokens : NULL;
    // A converter may ask before it has a tiling to give.
    template->takes_parts =
        json_is_given(json_get(record, "tiling")) || json_is_true(json_get(record, "takes_parts"));
    struct source_names names = names_in(s, template->source);
    template->variables = variables_of(s, template, &names);
    template->reasoning_key = reasoning_key_of(&names);
    return template;
}

void check_template_variables(scope *s, const struct chat_template *template,
                              const json *variables) {
    const string_list *known = &template->variables;
    FOR_EACH(value, variables) {
        const char *name = json_key(variables, value_at);
        if (!is_among(name, known->items, known->count)) {
            refuse(s, "The chat template has no variable '%s'. It has: %s.", shortened(s, name, 80),
                   known->count ? joined(s, known, ", ") : "none");
        }
    }
}

static const json *shown_message(scope *s, const struct chat_template *template,
                                 const json *message) {
    const json *reasoning = json_get(message, REASONING_KEY);
    if (reasoning && !json_get(message, template->reasoning_key)) {
        json *renamed = json_copy(s, message, NULL);
        json_set(s, renamed, template->reasoning_key, reasoning);
        message = renamed;
    }
    const json *content = json_get(message, "content");
    return template->takes_parts && content ? with_content(s, message, as_parts(s, content))
                                            : message;
}

static struct rendering rendering_later(scope *s, const struct chat_template *template,
                                        struct conversation given) {
    json *variables = given.variables ? json_copy(s, given.variables, NULL) : json_object(s);
    FOR_EACH(token, template->special_tokens) {
        json_set(s, variables, json_key(template->special_tokens, token_at), token);
    }
    json *messages = json_array(s);
    FOR_EACH(message, given.messages) {
        json_push(s, messages, shown_message(s, template, message));
    }
    json_set(s, variables, "messages", messages);
    json_set(s, variables, "add_generation_prompt", json_bool(s, given.opens_reply));
    json_set(s, variables, "tools", json_count(given.tools) ? given.tools : json_null(s));
    json_set(s, variables, "documents", json_null(s));
    return render_jinja_later(s, &template->jinja, variables, given.time);
}

const char *render_later(scope *s, const struct chat_template *template,
                         struct conversation conversation) {
    struct rendering rendering = rendering_later(s, template, conversation);
    if (rendering.fault) {
        refuse(s, "The chat template refused the conversation: %s", rendering.fault);
    }
    return rendering.text;
}

static const json *probe_message(scope *s, const char *role, const char *content) {
    return JSON_OBJECT_OF(s, {"role", json_string(s, role)}, {"content", json_string(s, content)});
}

// Returns "" for a conversation that the template refuses, and while it waits.
static const char *probed_later(scope *s, const struct chat_template *template,
                                const json *messages) {
    struct conversation conversation = {messages, .opens_reply = true};
    const char *text = rendering_later(s, template, conversation).text;
    return text ? text : "";
}

string_list separators_later(scope *s, const struct chat_template *template,
                             const char *const *roles, size_t count) {
    json *messages = json_array(s);
    for (size_t n = 0; n < count; n++) {
        json_push(s, messages, probe_message(s, roles[n], STAND_IN));
    }
    string_list separators = split_at(s, probed_later(s, template, messages), STAND_IN);
    return separators.count == count + 1 ? separators : (string_list){0};
}

bool shows_system_later(scope *s, const struct chat_template *template) {
    json *messages = json_array(s);
    json_push(s, messages, probe_message(s, "system", STAND_IN));
    json_push(s, messages, probe_message(s, "user", "Hello"));
    return strstr(probed_later(s, template, messages), STAND_IN) != NULL;
}
