#include "conversation.h"

#include "text/prompts/messages.h"

// A message's content as it is put together. Each piece is a text, or an array of parts.
typedef LIST(const json *) content_list;

static void add_content(scope *s, content_list *to, const char *separator, const json *content) {
    if (!json_count(content) && (!json_text(content) || !*json_text(content))) {
        return;
    }
    if (to->count) {
        PUSH(s, to, json_string(s, separator));
    }
    PUSH(s, to, content);
}

// The content is a text if all its pieces are.
static json *whole_content(scope *s, const content_list *pieces) {
    json *parts = json_array(s);
    builder text = {0};
    bool is_text = true;
    for (size_t n = 0; n < pieces->count; n++) {
        const json *piece = pieces->items[n];
        is_text = is_text && json_text(piece);
        append(s, &text, is_text ? json_text(piece) : "");
        FOR_EACH(part, as_parts(s, piece)) {
            json_push(s, parts, part);
        }
    }
    return is_text ? json_string(s, built(&text)) : parts;
}

static json *joined_content(scope *s, const json *first, const char *separator,
                            const json *second) {
    content_list pieces = {0};
    add_content(s, &pieces, separator, first);
    add_content(s, &pieces, separator, second);
    return whole_content(s, &pieces);
}

static json *message_of(scope *s, const char *role, const json *content) {
    return JSON_OBJECT_OF(s, {"role", json_string(s, role)}, {"content", content});
}

static json *with_written_calls(scope *s, const json *message, const struct tool_format *syntax) {
    const json *calls = json_get(message, "tool_calls");
    const json *text = json_string(s, written_calls(s, syntax, calls));
    json *shown = json_copy(s, message, "tool_calls");
    json_set(s, shown, "content", joined_content(s, json_get(message, "content"), "\n", text));
    return shown;
}

static json *labelled_result(scope *s, const json *result) {
    const char *name = json_text(json_get(result, "name"));
    const char *label = name ? format(s, "The tool %s gave:", name) : "The tool gave:";
    return joined_content(s, json_string(s, label), "\n", json_get(result, "content"));
}

// Takes the results at a position, and a user's message after them, as one message of the user's,
// since turns must alternate. The position moves past them.
static json *results_as_user(scope *s, const json *messages, size_t *position) {
    content_list pieces = {0};
    for (; has_role(json_at(messages, *position), "tool"); ++*position) {
        add_content(s, &pieces, "\n\n", labelled_result(s, json_at(messages, *position)));
    }
    json *shown = message_of(s, "user", NULL);
    if (has_role(json_at(messages, *position), "user")) {
        shown = json_copy(s, json_at(messages, (*position)++), NULL);
        add_content(s, &pieces, "\n\n", json_get(shown, "content"));
    }
    json_set(s, shown, "content", whole_content(s, &pieces));
    return shown;
}

static json *instruction_for(scope *s, const json *tools) {
    builder text = {0};
    append(s, &text, "You can call these tools:\n");
    FOR_EACH(tool, tools) {
        append_format(s, &text, "%s\n", json_write_spaced(s, json_get(tool, "function")));
    }
    append(s, &text,
           "\nTo call one, reply with only this JSON: "
           "{\"name\": \"<the tool's name>\", \"arguments\": {...}}\n"
           "If no tool is needed, answer in plain text.");
    return json_string(s, built(&text));
}

static json *with_instruction(scope *s, const json *messages, const json *instruction,
                              bool takes_system) {
    json *first = json_copy(s, json_at(messages, 0), NULL);
    const json *content = json_get(first, "content");
    json *shown = json_array(s);
    if (has_role(first, "system")) {
        json_set(s, first, "content", joined_content(s, content, "\n\n", instruction));
    } else if (takes_system) {
        json_push(s, shown, message_of(s, "system", instruction));
    } else {
        json_set(s, first, "content", joined_content(s, instruction, "\n\n", content));
    }
    FOR_EACH(message, messages) {
        json_push(s, shown, message_at ? message : first);
    }
    return shown;
}

json *messages_as_shown(scope *s, const json *messages, const json *tools,
                        const struct tool_format *syntax, bool takes_system) {
    json *shown = json_array(s);
    for (size_t position = 0; position < json_count(messages);) {
        const json *message = json_at(messages, position);
        if (has_role(message, "tool") && !syntax->shows_results) {
            json_push(s, shown, results_as_user(s, messages, &position));
            continue;
        }
        bool hides_calls = json_get(message, "tool_calls") && !syntax->shows_calls;
        json_push(s, shown, hides_calls ? with_written_calls(s, message, syntax) : message);
        position++;
    }
    if (json_count(tools) && json_count(shown) && !syntax->shows_tools) {
        return with_instruction(s, shown, instruction_for(s, tools), takes_system);
    }
    return shown;
}
