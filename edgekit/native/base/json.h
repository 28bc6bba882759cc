// JSON as a tree of values in an arena.
//
// A NULL pointer is a value that is absent. Every function that looks at a value takes one, so a
// chain of lookups needs one check at its end.
#pragma once

#include "table.h"

enum json_kind { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT };

typedef struct json {
    enum json_kind kind;
    // A string's content. Of a number, a boolean or null, its exact spelling.
    const char *text;
    // An array's items, or an object's values.
    struct json **items;
    size_t count, capacity;
    struct arena *arena;
    // An object's keys, in the order of `items`.
    struct index *index;
} json;

static inline bool json_is(const json *value, enum json_kind kind) {
    return value && value->kind == kind;
}

// Says whether a value is there, and is not null.
static inline bool json_is_given(const json *value) {
    return value && value->kind != JSON_NULL;
}

static inline bool json_is_true(const json *value) {
    return json_is(value, JSON_BOOL) && *value->text == 't';
}

// Returns a string's content, or NULL for any other value.
static inline const char *json_text(const json *value) {
    return json_is(value, JSON_STRING) ? value->text : NULL;
}

// Returns the number of an array's items or an object's members, or 0 for any other value.
static inline size_t json_count(const json *value) {
    return value ? value->count : 0;
}

static inline json *json_at(const json *container, size_t position) {
    return position < json_count(container) ? container->items[position] : NULL;
}

static inline const char *json_key(const json *object, size_t position) {
    return object->index->keys.items[position];
}

json *json_get(const json *object, const char *key);
// Returns a number's value, which may be infinite, or `otherwise` for any other value.
double json_double(const json *value, double otherwise);
// Says whether a value is a whole number in a range, which it then gives. 2.0 is one.
bool json_whole(const json *value, int64_t least, int64_t most, int64_t *number);
// Numbers are equal by value, and objects whatever the order of their keys.
bool json_equal(const json *one, const json *other);

// Goes through an array's items or an object's values. `json_key(object, item##_at)` is the key.
#define FOR_EACH(item, container)                                                                  \
    for (size_t item##_at = 0, item##_once = 1; item##_once; item##_once = 0)                      \
        for (json *item = NULL, *item##_of = (json *)(container); /* NOLINT */                     \
             ((item) = json_at(item##_of, item##_at)); item##_at++)

// These make values. None copies a string or a key. A NULL string gives null.
json *json_null(scope *s);
json *json_bool(scope *s, bool value);
json *json_integer(scope *s, int64_t value);
// A number gets the fewest digits that give it back. One that is not finite is a fault.
json *json_number(scope *s, double value);
// A float gets nine digits, which give it back, and which take less time to find.
json *json_float(scope *s, float value);
json *json_string(scope *s, const char *text);
json *json_array(scope *s);
json *json_object(scope *s);
json *json_of_ids(scope *s, const int32_t *ids, size_t count);
json *json_of_strings(scope *s, const string_list *texts);

struct member {
    const char *key;
    const json *value;
};

// Makes an object, as in JSON_OBJECT_OF(s, {"role", role}, {"content", content}). An absent value
// is left out.
#define JSON_OBJECT_OF(s, ...)                                                                     \
    json_of_members(s, (const struct member[]){__VA_ARGS__},                                       \
                    COUNT_OF(((const struct member[]){__VA_ARGS__})))
json *json_of_members(scope *s, const struct member *members, size_t count);

// A container grows in the arena in which it was made. Adding an absent value does nothing.
void json_push(scope *s, json *array, const json *item);
void json_set(scope *s, json *object, const char *key, const json *value);
// Returns a new container with the same members, but for the key `without`, which may be NULL.
json *json_copy(scope *s, const json *container, const char *without);
// Returns a copy that shares no memory with the value.
json *json_deep_copy(scope *s, const json *value);

enum { MOST_JSON_DEPTH = 256 };

struct json_rules {
    // What a refusal calls the text, such as "The request".
    const char *name;
    // 0 sets no limit.
    size_t most_values;
    // Readers disagree on a key that comes twice, and on a number too large for a double. Unless
    // this is set, the last value of a key counts, and any number is kept.
    bool is_strict;
};

// Reads a whole UTF-8 text, or refuses it and says where.
json *json_read(scope *s, const char *text, size_t size_bytes, struct json_rules rules);
// Reads the value that a string begins with, and moves `*at` past it.
json *json_read_start(scope *s, const char **at, struct json_rules rules);

// Writes a value with no spaces. Only quotes, backslashes and control characters are escaped, and a
// byte that is not UTF-8 becomes U+FFFD.
const char *json_write(scope *s, const json *value);
// Writes it with a space after each comma and colon, as Python does.
const char *json_write_spaced(scope *s, const json *value);
void append_quoted(scope *s, builder *to, const char *text);
