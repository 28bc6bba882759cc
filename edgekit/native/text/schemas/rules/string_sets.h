// The strings that a schema allows, as JSON, as Python writes them, or with nothing escaped.
#pragma once

#include "text/grammars/grammar.h"

// The strings that are listed, or else those that fit patterns and lengths.
struct string_set {
    string_list listed;
    // Patterns in Rust's syntax, and for each a terminal's expression that searches with it.
    string_list patterns, searches;
    int64_t least, most;
};

static inline bool is_any_string(const struct string_set *strings) {
    return !strings->listed.count && !strings->patterns.count && !strings->least &&
           strings->most == NO_MOST;
}

// Returns a terminal's expression for the strings themselves.
const char *strings_unescaped(scope *s, const struct string_set *strings);
// With `with_escapes`, a character may also be written as its number.
const char *strings_in_json(scope *s, const struct string_set *strings, struct grammar *grammar,
                            bool with_escapes);
const char *strings_in_python(scope *s, const struct string_set *strings, struct grammar *grammar,
                              char quote);
// Returns a choice between some texts.
const char *either_text(scope *s, const string_list *texts);
