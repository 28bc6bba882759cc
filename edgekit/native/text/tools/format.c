#include "format.h"

#include "text/questions.h"
#include "text/scanning.h"

enum { LONGEST_MARKUP_BYTES = 4096 };

static const char *markup_in(scope *s, const json *value, const char *name) {
    if (!json_text(value) || strlen(json_text(value)) > LONGEST_MARKUP_BYTES) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The tool format's %s must be a text of up to %s bytes.", name,
             with_commas(s, LONGEST_MARKUP_BYTES));
    }
    return copied(s, json_text(value));
}

static const char *markup_of(scope *s, const json *record, const char *key) {
    return markup_in(s, json_get(record, key), key);
}

static const char *optional_markup_of(scope *s, const json *record, const char *key) {
    return json_is_given(json_get(record, key)) ? markup_of(s, record, key) : NULL;
}

static const struct argument_pairs *read_pairs(scope *s, const json *record) {
    struct argument_pairs *pairs = NEW(s, struct argument_pairs);
    pairs->before_key = markup_of(s, record, "before_key");
    pairs->before_value = markup_of(s, record, "before_value");
    pairs->after_value = markup_of(s, record, "after_value");
    pairs->separator = markup_of(s, record, "separator");
    pairs->quote = optional_markup_of(s, record, "quote");
    pairs->sorts_keys = json_is_true(json_get(record, "sorts_keys"));
    pairs->nests = json_is_true(json_get(record, "nests"));
    FOR_EACH(word, json_get(record, "words")) {
        PUSH(s, &pairs->words, markup_in(s, word, "words"));
    }
    pairs->before_kinds = json_object(s);
    static const char *const KINDS[] = {"string", "number", "boolean", "null", "array", "object"};
    for (size_t n = 0; n < COUNT_OF(KINDS); n++) {
        const char *own = optional_markup_of(s, json_get(record, "before_kinds"), KINDS[n]);
        json_set(s, pairs->before_kinds, KINDS[n], json_string(s, own ? own : pairs->before_value));
    }
    const json *wrapping = json_get(record, "wrapping");
    if (json_is_given(wrapping)) {
        pairs->wrap_open = markup_in(s, json_at(wrapping, 0), "wrapping");
        pairs->wrap_close = markup_in(s, json_at(wrapping, 1), "wrapping");
    }
    return pairs;
}

const struct tool_format *read_tool_format(scope *s, const json *record) {
    struct tool_format *syntax = NEW(s, struct tool_format);
    const json *pairs = json_get(record, "pairs");
    syntax->before_name = markup_of(s, record, "before_name");
    syntax->before_arguments = markup_of(s, record, "before_arguments");
    syntax->between = optional_markup_of(s, record, "between");
    syntax->end = markup_of(s, record, "end");
    syntax->pairs = json_is_given(pairs) ? read_pairs(s, pairs) : NULL;
    syntax->indents = json_is_true(json_get(record, "indents"));
    syntax->shows_tools = json_is_true(json_get(record, "shows_tools"));
    syntax->shows_calls = json_is_true(json_get(record, "shows_calls"));
    syntax->shows_results = json_is_true(json_get(record, "shows_results"));
    return syntax;
}

// Early bundles have no format, or one that does not say how values are spelled.
static bool is_complete(const json *record) {
    const json *pairs = json_get(record, "pairs");
    return json_is_given(record) &&
           (!json_is_given(pairs) || json_is_given(json_get(pairs, "words")));
}

const struct tool_format *tool_format_of(scope *s, const struct language *language) {
    const json *record = json_get(language->record, "tool_format");
    if (is_complete(record)) {
        return read_tool_format(s, record);
    }
    if (s->questions->caller_answers) { // Only Python can learn a format.
        const json *learnt = ask(s, JSON_OBJECT_OF(s, {"ask", json_string(s, "tool_format")}));
        if (!json_get(learnt, "error")) {
            return read_tool_format(s, learnt);
        }
    }
    refuse(s, "This bundle does not say how its model calls tools. Convert the model again.");
}

// Returns the length of the tag that a text begins with, such as <call> or [TOOL_CALLS], or 0.
static size_t tag_length(const char *text) {
    if (*text == '[') {
        size_t inside = strspn(text + 1, UPPER_CASE "_");
        return inside && text[1 + inside] == ']' ? inside + 2 : 0;
    }
    size_t inside = *text == '<' ? strcspn(text + 1, "<> \t\n\v\f\r") : 0;
    return inside && text[1 + inside] == '>' ? inside + 2 : 0;
}

const char *opening_tag_of(scope *s, const struct tool_format *syntax) {
    size_t length = tag_length(syntax->before_name);
    return length ? first_bytes(s, syntax->before_name, length) : NULL;
}

string_list heads_of_calls(scope *s, const struct tool_format *syntax, const tool_list *tools) {
    string_list heads = {0};
    for (size_t n = 0; n < tools->count; n++) {
        const char *head = format(s, "%s%s%s", syntax->before_name, tools->items[n].name,
                                  syntax->before_arguments);
        const char *label = strstr(head + 1, CALL_LABEL);
        head = label ? first_bytes(s, head, (size_t)(label - head)) : head;
        PUSH(s, &heads, head);
        if (!tag_length(syntax->before_name)) {
            PUSH(s, &heads, format(s, "\n%s", head));
        }
    }
    return heads;
}

struct notation notation_of(const struct tool_format *syntax) {
    const struct argument_pairs *pairs = syntax->pairs;
    struct notation notation = PLAIN_JSON;
    notation.is_free = true;
    notation.indents = syntax->indents && !pairs;
    notation.has_python = pairs;
    notation.sorts_keys = pairs && pairs->sorts_keys;
    if (pairs && pairs->nests) {
        notation.separator = pairs->separator;
        notation.colon = pairs->before_value;
        notation.quote = pairs->quote && *pairs->quote ? pairs->quote : NULL;
    }
    return notation;
}

string_list ends_of_quotation(scope *s, const struct tool_format *syntax) {
    const struct argument_pairs *pairs = syntax->pairs;
    const char *followers[] = {pairs->separator, syntax->between, syntax->end};
    string_list ends = {0};
    for (size_t n = 0; n < COUNT_OF(followers); n++) {
        const char *next = *pairs->after_value ? pairs->after_value : followers[n];
        if (next && *next) {
            PUSH(s, &ends, format(s, "%s%s", pairs->quote, shortened(s, next, 1)));
        }
    }
    return ends;
}

static const char *written_arguments(scope *s, const struct argument_pairs *pairs,
                                     const json *arguments) {
    if (!pairs) {
        return json_write_spaced(s, arguments);
    }
    builder text = {0};
    FOR_EACH(value, arguments) {
        const char *spelled = json_text(value) && pairs->quote
                                  ? format(s, "%s%s%s", pairs->quote, value->text, pairs->quote)
                                  : json_write_spaced(s, value);
        append_format(s, &text, "%s%s%s%s%s%s", value_at ? pairs->separator : "", pairs->before_key,
                      json_key(arguments, value_at), pairs->before_value, spelled,
                      pairs->after_value);
    }
    return built(&text);
}

const char *written_calls(scope *s, const struct tool_format *syntax, const json *calls) {
    string_list texts = {0};
    FOR_EACH(call, calls) {
        const json *function = json_get(call, "function");
        const char *name = json_text(json_get(function, "name"));
        const char *arguments =
            written_arguments(s, syntax->pairs, json_get(function, "arguments"));
        PUSH(s, &texts, format(s, "%s%s%s", name, syntax->before_arguments, arguments));
    }
    const char *between =
        syntax->between ? syntax->between : format(s, "%s\n%s", syntax->end, syntax->before_name);
    return format(s, "%s%s%s", syntax->before_name, joined(s, &texts, between), syntax->end);
}
