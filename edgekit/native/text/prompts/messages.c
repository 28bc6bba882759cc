#include "messages.h"

#include "text/fields.h"
#include "text/tools/definitions.h"

enum { MOST_CHARACTERS = 16 << 20 };

const json *as_parts(scope *s, const json *content) {
    if (!json_text(content)) {
        return content;
    }
    json *parts = json_array(s);
    json_push(s, parts, JSON_OBJECT_OF(s, {"type", json_string(s, "text")}, {"text", content}));
    return parts;
}

json *with_content(scope *s, const json *message, const json *content) {
    json *copy = json_copy(s, message, NULL);
    json_set(s, copy, "content", content);
    return copy;
}

static json *with_any_content(scope *s, const json *message) {
    const json *content = json_get(message, "content");
    return with_content(s, message, has_content(content) ? content : json_string(s, ""));
}

// Gives calls the form that templates read. A message with calls needs no content.
static const json *with_calls(scope *s, const json *message, size_t number) {
    const json *given = json_get(message, "tool_calls");
    const json *rest = json_copy(s, message, "tool_calls");
    if (!has_content(given)) {
        return rest;
    }
    call_list calls = checked_calls(s, given, format(s, "message %zu", number));
    if (!has_role(message, "assistant")) {
        refuse(s, "Only the assistant calls tools, and message %zu has tool_calls.", number);
    }
    json *shown = json_array(s);
    for (size_t n = 0; n < calls.count; n++) {
        json_push(s, shown, call_for_templates(s, &calls.items[n]));
    }
    json *checked = with_any_content(s, rest);
    json_set(s, checked, "tool_calls", shown);
    return checked;
}

// A reply that ended while it reasoned needs no content.
static const json *with_reasoning(scope *s, const json *message, size_t number) {
    const json *reasoning = json_get(message, REASONING_KEY);
    if (!json_is_given(reasoning)) {
        return json_copy(s, message, REASONING_KEY);
    }
    if (!json_text(reasoning)) {
        refuse(s, "The " REASONING_KEY " of message %zu must be a text.", number);
    }
    if (*reasoning->text && !has_role(message, "assistant")) {
        refuse(s, "Only the assistant reasons, and message %zu has " REASONING_KEY ".", number);
    }
    return with_any_content(s, message);
}

static bool is_part(const json *part) {
    if (is_picture_part(part)) {
        return part->count == (json_get(part, "tiles") ? 2 : 1);
    }
    return equal(json_text(json_get(part, "type")), "text") && json_text(json_get(part, "text"));
}

static void check_content(scope *s, const json *content, size_t number, bool takes_pictures) {
    if (json_text(content)) {
        return;
    }
    FOR_EACH(part, content) {
        if (!takes_pictures && is_picture_part(part)) {
            refuse(s, "This model takes no pictures, and message %zu has one.", number);
        }
    }
    if (!takes_pictures || !json_is(content, JSON_ARRAY)) {
        refuse(s, "Message %zu must look like {\"role\": \"user\", \"content\": \"…\"}.", number);
    }
    bool are_parts = content->count > 0;
    FOR_EACH(part, content) {
        are_parts = are_parts && is_part(part);
    }
    if (!are_parts) {
        refuse(s,
               "The parts of message %zu must look like {\"type\": \"text\", \"text\": \"…\"}, "
               "{\"type\": \"image\", \"image\": picture} or "
               "{\"type\": \"video\", \"video\": path}.",
               number);
    }
}

static void check_role(scope *s, const json *role, size_t number) {
    const char *name = json_text(role);
    if (!IS_AMONG(name, "system", "user", "assistant", "tool")) {
        const char *shown = shortened(s, name ? name : json_write(s, role), 80);
        refuse(s, "Message %zu has the role %s. Use system, user, assistant or tool.", number,
               name ? format(s, "'%s'", shown) : shown);
    }
}

static size_t characters_of(const json *text) {
    return json_text(text) ? character_count(text->text) : 0;
}

static size_t characters_in(const json *message) {
    const json *content = json_get(message, "content");
    size_t count = characters_of(json_get(message, REASONING_KEY)) + characters_of(content);
    FOR_EACH(part, content) {
        count += characters_of(json_get(part, "text"));
    }
    return count;
}

// Returns by each call's id the name of its tool.
static struct table called_tools(scope *s, const json *message) {
    struct table names = {0};
    FOR_EACH(call, json_get(message, "tool_calls")) {
        const char *id = json_text(json_get(call, "id"));
        if (!table_get(&names, id)) {
            table_set(s, &names, id, json_get(json_get(call, "function"), "name"));
        }
    }
    return names;
}

// Some templates show the tool's name, which OpenAI's form leaves to the call's id.
static const json *with_name(scope *s, const json *result, const struct table *called) {
    const char *id = json_text(json_get(result, "tool_call_id"));
    json *named = JSON_OBJECT_OF(s, {"name", id ? table_get(called, id) : NULL});
    FOR_EACH(value, result) {
        json_set(s, named, json_key(result, value_at), value);
    }
    return named;
}

static const json *checked_message(scope *s, const json *message, size_t number,
                                   bool takes_pictures) {
    if (json_get(message, "tool_calls")) {
        message = with_calls(s, message, number);
    }
    if (json_get(message, REASONING_KEY)) {
        message = with_reasoning(s, message, number);
    }
    check_content(s, json_get(message, "content"), number, takes_pictures);
    check_role(s, json_get(message, "role"), number);
    return message;
}

json *checked_messages(scope *s, const json *messages, bool takes_pictures) {
    json *checked = json_array(s);
    struct table called = {0};
    size_t characters = 0;
    FOR_EACH(given, messages) {
        const json *message = checked_message(s, given, given_at + 1, takes_pictures);
        characters += characters_in(message);
        if (characters > MOST_CHARACTERS) {
            refuse(s, "The messages are over the limit of %s characters.",
                   with_commas(s, MOST_CHARACTERS));
        }
        if (has_role(message, "tool")) {
            message = with_name(s, message, &called);
        } else {
            called = called_tools(s, message);
        }
        json_push(s, checked, message);
    }
    return checked;
}
