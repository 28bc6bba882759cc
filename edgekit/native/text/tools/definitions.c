#include "definitions.h"

#include "text/fields.h"
#include "text/questions.h"
#include "text/scanning.h"
#include "text/schemas/schemas.h"

enum { MOST_TOOLS = 128, LONGEST_NAME = 64 };

// Returns a member, or NULL if it is null, false, zero or empty.
static const json *filled(const json *object, const char *key) {
    const json *value = json_get(object, key);
    return has_content(value) ? value : NULL;
}

static bool is_name(const char *text) {
    size_t length = text ? strspn(text, LETTERS DIGITS "_.-") : 0;
    return length && length <= LONGEST_NAME && !text[length];
}

// OpenAI's JSON has the function inside another object.
static const json *function_of(scope *s, const json *given, const char *place) {
    const json *inner = json_get(given, "function");
    const json *function = inner ? inner : given;
    const json *type = json_get(given, "type");
    if (!json_is(function, JSON_OBJECT) || (type && !equal(json_text(type), "function"))) {
        refuse(s, "%s must be a function, as a dictionary with its name.", place);
    }
    if (!is_name(json_text(json_get(function, "name")))) {
        refuse(s, "%s needs a name of up to %d letters, digits, dots, - and _.", place,
               LONGEST_NAME);
    }
    return function;
}

static const json *parameters_of(scope *s, const json *function, const char *name) {
    const json *given = filled(function, "parameters");
    if (!given) {
        return JSON_OBJECT_OF(s, {"type", json_string(s, "object")},
                              {"properties", json_object(s)});
    }
    const json *type = json_get(plain_schema(s, given, name_of_schema(s, name)), "type");
    if (type && !equal(json_text(type), "object")) {
        refuse(s, "%s must describe an object.", name_of_schema(s, name));
    }
    return given;
}

static struct tool checked_tool(scope *s, const json *function, const tool_list *earlier) {
    const char *name = json_text(json_get(function, "name"));
    FOR_EACH(member, function) {
        const char *key = json_key(function, member_at);
        if (!IS_AMONG(key, "type", "name", "description", "parameters", "strict")) {
            refuse(s, "The tool %s has the key %s. It may have name, description and parameters.",
                   name, shortened(s, key, 80));
        }
    }
    const json *description = filled(function, "description");
    if (tool_named(earlier, name) || (description && !json_text(description))) {
        refuse(s, "The tool %s needs a name of its own, and a text as its description.", name);
    }
    return (struct tool){.name = name,
                         .description = description ? json_text(description) : "",
                         .parameters = parameters_of(s, function, name),
                         .is_strict = filled(function, "strict")};
}

tool_list checked_tools(scope *s, const json *given) {
    if (json_count(given) > MOST_TOOLS) {
        refuse(s, "There may be %d tools, not %zu.", MOST_TOOLS, json_count(given));
    }
    tool_list tools = {0};
    FOR_EACH(entry, given) {
        need_text(s);
        const json *function = function_of(s, entry, format(s, "Tool %zu", entry_at + 1));
        PUSH(s, &tools, checked_tool(s, function, &tools));
    }
    return tools;
}

const struct tool *tool_named(const tool_list *tools, const char *name) {
    for (size_t n = 0; n < tools->count; n++) {
        if (equal(tools->items[n].name, name)) {
            return &tools->items[n];
        }
    }
    return NULL;
}

const char *name_of_schema(scope *s, const char *tool_name) {
    return format(s, "The schema of the tool %s", tool_name);
}

// OpenAI's JSON has the arguments as text.
static const json *arguments_of(scope *s, const json *function, const char *name) {
    const json *given = filled(function, "arguments");
    const char *text = json_text(given);
    if (text) {
        given = json_read(s, text, strlen(text), (struct json_rules){.name = name});
    }
    if (given && !json_is(given, JSON_OBJECT)) {
        refuse(s, "%s must hold a JSON object.", name);
    }
    return plain_schema(s, given ? given : json_object(s), name);
}

call_list checked_calls(scope *s, const json *given, const char *place) {
    if (!json_is(given, JSON_ARRAY)) {
        refuse(s, "The tool_calls of %s must be a list.", place);
    }
    call_list calls = {0};
    FOR_EACH(entry, given) {
        const json *function = function_of(s, entry, format(s, "A call of %s", place));
        const json *id = filled(entry, "id");
        struct tool_call call = {
            .id = id && id->text ? id->text : format(s, "call%05zu", entry_at),
            .name = json_text(json_get(function, "name")),
            .arguments = arguments_of(s, function, format(s, "The arguments in %s", place))};
        PUSH(s, &calls, call);
    }
    return calls;
}

json *tool_for_templates(scope *s, const struct tool *tool) {
    json *function = JSON_OBJECT_OF(s, {"name", json_string(s, tool->name)},
                                    {"description", json_string(s, tool->description)},
                                    {"parameters", tool->parameters});
    return JSON_OBJECT_OF(s, {"type", json_string(s, "function")}, {"function", function});
}

json *call_for_templates(scope *s, const struct tool_call *call) {
    json *function =
        JSON_OBJECT_OF(s, {"name", json_string(s, call->name)}, {"arguments", call->arguments});
    return JSON_OBJECT_OF(s, {"id", json_string(s, call->id)}, {"type", json_string(s, "function")},
                          {"function", function});
}
