// The text with which a model calls tools. edgekit/bundle/tool_calls.py describes each field.
#pragma once

#include "definitions.h"
#include "text/language.h"
#include "text/schemas/rules/notations.h"

// In a format's text, this stands for a call's id or number, which the model chooses.
#define CALL_LABEL "probe0001"
// What a model may write in its place is so many letters or digits at most.
enum { MOST_IN_LABEL = 9 };

// How a call's arguments are written, where that is not one JSON object.
struct argument_pairs {
    const char *before_key, *before_value, *after_value, *separator;
    // NULL is JSON's way.
    const char *quote;
    bool sorts_keys, nests;
    string_list words;
    // By the name of every JSON type but "integer", what comes before such a value.
    json *before_kinds;
    // Both are NULL if no string is wrapped.
    const char *wrap_open, *wrap_close;
};

struct tool_format {
    const char *before_name, *before_arguments, *end;
    // NULL if a reply has only one call.
    const char *between;
    // NULL if the arguments are one JSON object.
    const struct argument_pairs *pairs;
    bool indents, shows_tools, shows_calls, shows_results;
};

// Returns the format of a model that has a chat template. It may wait for an answer, and the result
// lies in the arena of `s`.
const struct tool_format *tool_format_of(scope *s, const struct language *language);
// Checks a manifest's record, and copies it into the arena of `s`.
const struct tool_format *read_tool_format(scope *s, const json *record);

// Returns the tag after which a reply is calls. Without one, calls are a whole reply.
const char *opening_tag_of(scope *s, const struct tool_format *syntax);
// Returns how a reply that calls each tool begins. Without a tag, a line break may come first.
string_list heads_of_calls(scope *s, const struct tool_format *syntax, const tool_list *tools);
// Returns how values are written, apart from a string that is itself an argument.
struct notation notation_of(const struct tool_format *syntax);

// Returns what comes between a key and a value of a JSON type, such as "string".
static inline const char *markup_before(const struct argument_pairs *pairs, const char *kind) {
    return json_text(json_get(pairs->before_kinds, kind));
}

// Says whether strings have quotes that they may also hold, with nothing escaped.
static inline bool has_common_quote(const struct argument_pairs *pairs) {
    return IS_AMONG(pairs->quote, "'", "\"");
}

// Returns that quote with each character that may follow it at the end of an argument.
string_list ends_of_quotation(scope *s, const struct tool_format *syntax);

// Writes calls as the model would. Each is as `call_for_templates` gives it.
const char *written_calls(scope *s, const struct tool_format *syntax, const json *calls);
