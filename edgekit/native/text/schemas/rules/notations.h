// How values are written: as JSON, or in the way of a family of models inside its calls.
#pragma once

#include "string_sets.h"

struct notation {
    const char *separator, *colon;
    // What stands around a string with nothing escaped in it, or NULL. Keys then have no quotes.
    const char *quote;
    // Keys may come in any order, and characters as their numbers, as templates may write them.
    bool is_free;
    // Python's strings and words count too.
    bool has_python;
    bool sorts_keys;
    // Each member and item may have a line of its own.
    bool indents;
};

// JSON, with its keys in the order of their schema.
#define PLAIN_JSON ((struct notation){.separator = ", ", .colon = ": "})

// Matches a member or an item that follows another.
const char *notation_separated(scope *s, const struct notation *notation, const char *item);
// `brackets` are the opening and the closing character.
const char *notation_bracketed(scope *s, const struct notation *notation, const char *brackets,
                               const char *inside);
// Returns a terminal's expression for a number, a boolean or null.
const char *notation_scalar(scope *s, const struct notation *notation, const json *value);
// `quotes` are those of JSON and Python that the string may have, such as "\"'".
const char *notation_string(scope *s, const struct notation *notation, struct grammar *grammar,
                            const struct string_set *strings, const char *quotes);
const char *notation_key(scope *s, const struct notation *notation, struct grammar *grammar,
                         const char *name);
// Matches a key that is not `taken`. `names` is NULL, or a terminal's expression for it.
const char *notation_other_key(scope *s, const struct notation *notation, struct grammar *grammar,
                               const char *names, const string_list *taken);
// Returns a terminal's expression for the keys that also fit `names`, and are not taken.
const char *narrowed_keys(scope *s, const char *content, const char *names,
                          const string_list *taken);

// Reads the value that a string begins with, and moves `*at` past it, or refuses it.
json *notation_read(scope *s, const struct notation *notation, const char **at);
// Returns the value of true, false or null, also as Python spells them. Any other text gives NULL.
json *value_of_word(scope *s, const char *text);
// Adds a member to an object, or refuses a key that comes twice.
void set_once(scope *s, json *object, const char *key, const json *value);
