// Untrusted regular expressions: reading them as every engine would.
#pragma once

#include "base/json.h"

enum pattern_use {
    // A schema's pattern in a grammar: `\w` is what Python, JavaScript and Rust agree on.
    FORCED_IN_SCHEMA,
    // The same for Python and Rust alone, in which a word may be of any script.
    FORCED_IN_ANY_SCRIPT,
    // The schema checker gives shorthands JavaScript's meaning itself, and nests no classes.
    CHECKED_IN_SCHEMA,
};

// Returns a pattern in Rust's syntax, whose matches the user's own engine also finds.
const char *portable_pattern(scope *s, const char *pattern, enum pattern_use use);
// Says whether the checker may search with a pattern by backtracking, as look-around needs.
bool may_backtrack(const char *pattern);
// Returns about the memory that the checker needs for a pattern, whose counts it spells out.
double compiled_size_kb(scope *s, const char *pattern);
// Returns the pattern of a format that can be forced, or else NULL.
const char *pattern_of_format(const char *name);
// Returns the same for the checker.
const char *named_pattern_of_format(scope *s, const char *name);
// Rewords the checker's message about a text that does not match such a pattern.
const char *with_names_of_formats(scope *s, const char *message);
