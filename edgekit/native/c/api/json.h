// Reading JSON where it lies, with no allocation. Nothing is trusted: a value that is missing or of
// another kind reads as absent, so a chain of lookups needs one check at its end.
#pragma once

#include <stddef.h>
#include <stdint.h>

// `at` is a value's first character, or NULL if it is absent. `end` is the end of the document.
struct json {
    const char *at, *end;
};

// The value is absent unless the whole text is JSON, nested at most 64 deep.
struct json json_read(const char *text, size_t size_bytes);
struct json json_member(struct json object, const char *key);
// These walk through an array's items, or through an object's keys and values in turns.
struct json json_first(struct json container);
struct json json_next(struct json item);

// Says whether the value is there, and is neither null nor false.
int json_is_set(struct json value);
int json_equals(struct json value, const char *text);
// These return 0 if the value is of another kind, or does not fit. A number is exact if it is a
// whole one below 2^53, and else right to a few of its last bits.
int json_text(struct json value, char *text, size_t room);
int json_number(struct json value, double *number);
int json_whole(struct json value, uint32_t least, uint32_t most, uint32_t *number);

#define FOR_EACH(item, array)                                                                      \
    for (struct json item = json_first(array); (item).at; (item) = json_next(item))
#define FOR_EACH_KEY(key, object)                                                                  \
    for (struct json key = json_first(object); (key).at; (key) = json_next(json_next(key)))
