// A Jinja chat template, which minijinja renders with the conventions of transformers.
#pragma once

#include "text/jinja/jinja.h"

struct chat_template {
    const char *source;
    struct jinja_template jinja;
    // An object, such as {"bos_token": "<s>"}, or NULL.
    const json *special_tokens;
    // The template is given each content as a list of typed parts.
    bool takes_parts;
    // The sorted names that the template reads from outside, which a caller may therefore give.
    string_list variables;
    // The template's name for the key of a reply's reasoning.
    const char *reasoning_key;
};

// All that a template is given. `tools` and `variables` may be NULL.
struct conversation {
    const json *messages, *tools, *variables;
    // The text ends where the assistant starts.
    bool opens_reply;
    // NULL, or what takes the place of the clock, as in `render_jinja`.
    const char *time;
};

static inline bool has_chat_template(const json *record) {
    const char *source = json_text(json_get(record, "chat_template"));
    return source && *source;
}

// Returns NULL if the manifest's record has no template.
struct chat_template *read_chat_template(scope *s, const json *record);
// Refuses a variable that the template does not have.
void check_template_variables(scope *s, const struct chat_template *template,
                              const json *variables);

// Returns NULL while it waits for the answer, as `ask_later` does.
const char *render_later(scope *s, const struct chat_template *template,
                         struct conversation conversation);
// Returns the template's own text before, between and after messages with these roles. The list is
// empty if the template refuses such a conversation or drops a turn, and while it waits as above.
string_list separators_later(scope *s, const struct chat_template *template,
                             const char *const *roles, size_t count);
// Says whether a system message appears in the prompt. It may be wrong until `settle` has returned.
bool shows_system_later(scope *s, const struct chat_template *template);
