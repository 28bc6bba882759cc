#include "chat.h"

#include "messages.h"
#include "text/questions.h"
#include "text/tools/conversation.h"

// This marks where a continued message ends. It is not a character, so no text has a use for it.
#define END_MARK "\uFDD2"

enum { AFTER_REPLY = 2, MOST_TAG_NAME_BYTES = 40 };

// Finds tags such as <think> and </think>, but for those that spell a control token.
static struct phrases plain_tags_in(scope *s, const char *source,
                                    const struct control_tokens *controls) {
    struct phrases tags = {0};
    for (const char *at = strchr(source, '<'); at; at = strchr(at + 1, '<')) {
        const char *name = at + (at[1] == '/' ? 2 : 1);
        size_t count = strspn(name, NAME_CHARACTERS);
        if (count && count <= MOST_TAG_NAME_BYTES && name[count] == '>') {
            const char *tag = first_bytes(s, at, (size_t)(name - at) + count + 1);
            if (!controls_in(s, controls, tag).count) {
                add_phrase(s, &tags, tag, 0);
            }
        }
    }
    sort_phrases(&tags);
    return tags;
}

static void find_end_of_turn(scope *s, struct chat *chat, const char *after_reply) {
    id_list controls = controls_in(s, chat->controls, after_reply);
    size_t count = before_spaces(after_reply, strlen(after_reply));
    chat->end_token = controls.count ? controls.items[0] : -1;
    chat->end_text = !controls.count && count ? first_bytes(s, after_reply, count) : NULL;
}

struct chat *read_chat(scope *s, const struct chat_template *template,
                       const struct tokenizer *tokenizer, const char *markup) {
    static const char *const TURNS[] = {"user", "assistant", "user"};
    static const char *const OPENING[] = {"system", "user"};
    struct chat *chat = NEW(s, struct chat);
    string_list turns = separators_later(s, template, TURNS, COUNT_OF(TURNS));
    string_list opening = separators_later(s, template, OPENING, COUNT_OF(OPENING));
    chat->takes_system = shows_system_later(s, template);
    settle(s);

    chat->template = template;
    chat->takes_turns = turns.count > 0;
    const char *own_text = turns.count ? joined(s, &turns, "\n") : template->source;
    markup = format(s, "%s\n%s\n%s", own_text, joined(s, &opening, "\n"), markup);
    chat->controls = new_control_tokens(s, tokenizer, markup);
    chat->tags = plain_tags_in(s, template->source, chat->controls);
    find_end_of_turn(s, chat, turns.count ? turns.items[AFTER_REPLY] : "");
    return chat;
}

const json *tools_for_templates(scope *s, tool_list tools) {
    json *shown = tools.count ? json_array(s) : NULL;
    for (size_t n = 0; n < tools.count; n++) {
        json_push(s, shown, tool_for_templates(s, &tools.items[n]));
    }
    return shown;
}

// Escapes every text and key in a value, and sets `*has_changed` if that changes any.
static const json *escaped_value(scope *s, const struct chat *chat, const json *value,
                                 bool *has_changed) {
    if (json_text(value)) {
        const char *text = without_controls(s, chat->controls, value->text, &chat->tags);
        *has_changed = *has_changed || text != value->text;
        return json_string(s, text);
    }
    if (!json_count(value)) {
        return value;
    }
    json *copy = json_is(value, JSON_OBJECT) ? json_object(s) : json_array(s);
    FOR_EACH(item, value) {
        const json *inner = escaped_value(s, chat, item, has_changed);
        if (json_is(value, JSON_OBJECT)) {
            const json *key = json_string(s, json_key(value, item_at));
            json_set(s, copy, escaped_value(s, chat, key, has_changed)->text, inner);
        } else {
            json_push(s, copy, inner);
        }
    }
    return copy;
}

static struct conversation with_tools_shown(scope *s, const struct language *language,
                                            struct conversation given) {
    bool has_tools = given.tools != NULL;
    FOR_EACH(message, given.messages) {
        has_tools = has_tools || json_get(message, "tool_calls");
    }
    if (has_tools) {
        const struct tool_format *format = tool_format_of(s, language);
        given.messages =
            messages_as_shown(s, given.messages, given.tools, format, language->chat->takes_system);
        given.tools = format->shows_tools ? given.tools : NULL;
    }
    return given;
}

static const json *with_end_marked(scope *s, const json *messages) {
    const json *last = json_at(messages, messages->count - 1);
    if (!has_role(last, "assistant") || json_get(last, "tool_calls")) {
        refuse(s, "Only a last message of the assistant's, without calls, can be continued.");
    }
    builder text = {0};
    FOR_EACH(part, as_parts(s, json_get(last, "content"))) {
        append(s, &text, is_picture_part(part) ? "" : json_text(json_get(part, "text")));
    }
    append(s, &text, END_MARK);
    json *marked = json_copy(s, messages, NULL);
    marked->items[marked->count - 1] = with_content(s, last, json_string(s, built(&text)));
    return marked;
}

static const char *before_end_mark(scope *s, const char *text) {
    const char *last = NULL;
    for (const char *at = strstr(text, END_MARK); at; at = strstr(at + 1, END_MARK)) {
        last = at;
    }
    if (!last) {
        refuse(s, "The chat template drops the last message, so it cannot be continued.");
    }
    return first_bytes(s, text, (size_t)(last - text));
}

// Returns NULL while it waits. A conversation that opens no reply ends inside its last message.
static const char *text_later(scope *s, const struct language *language,
                              struct conversation given) {
    given = with_tools_shown(s, language, given);
    given.messages = given.opens_reply ? given.messages : with_end_marked(s, given.messages);
    const char *text = render_later(s, language->chat->template, given);
    return text && !given.opens_reply ? before_end_mark(s, text) : text;
}

struct prompt_text chat_text(scope *s, const struct language *language, const json *messages,
                             const struct request *request) {
    const struct chat *chat = language->chat;
    check_template_variables(s, chat->template, request->template_variables);
    struct conversation given = {messages, tools_for_templates(s, request->tools),
                                 request->template_variables, .opens_reply = !request->continues};
    bool has_changed = false;
    struct conversation escaped = {
        escaped_value(s, chat, given.messages, &has_changed),
        escaped_value(s, chat, given.tools, &has_changed),
        escaped_value(s, chat, given.variables, &has_changed),
        .opens_reply = given.opens_reply,
    };
    const char *text = text_later(s, language, given);
    const char *guarded = has_changed ? text_later(s, language, escaped) : text;
    if (!text || !guarded) {
        settle(s);
    }
    // A template may treat escaped text differently, so that is used only where it is needed.
    bool is_needed = has_changed && !equal_ids(controls_in(s, chat->controls, text),
                                               controls_in(s, chat->controls, guarded));
    return (struct prompt_text){is_needed ? guarded : text, is_needed};
}
