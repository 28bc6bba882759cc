// From messages to a prompt's text, and where the reply to them ends.
#pragma once

#include "control_tokens.h"
#include "template.h"
#include "text/request.h"

struct chat {
    const struct chat_template *template;
    const struct control_tokens *controls;
    // The template shows each turn of user, assistant and user. It shows a system message.
    bool takes_turns, takes_system;
    // The template looks for these in messages, as it does for the end of reasoning.
    struct phrases tags;
    // What the template puts after a reply: a control token, or failing that plain text. They are
    // -1 and NULL where there is none.
    int32_t end_token;
    const char *end_text;
};

// `markup` is what goes into prompts besides the template's own text.
struct chat *read_chat(scope *s, const struct chat_template *template,
                       const struct tokenizer *tokenizer, const char *markup);

// Renders checked messages, with the request's tools and variables. Whatever any of them spells
// stays plain text.
struct prompt_text chat_text(scope *s, const struct language *language, const json *messages,
                             const struct request *request);
// Returns an array of the tools in the form that templates read, or NULL if there are none.
const json *tools_for_templates(scope *s, tool_list tools);
