// Reading the keys of a request, with refusals that name the key. Null counts as absent.
#pragma once

#include "base/json.h"

// An object in a request, which may be absent.
struct fields {
    const json *object;
    // The keys that lead to the object, such as "messages.0", or NULL for the request itself.
    const char *place;
};

// Refuses the request because of a key, or with NULL because of the whole object.
PRINTF_LIKE(4)
_Noreturn void refuse_field(scope *s, struct fields in, const char *key, const char *pattern, ...);
void refuse_unknown_fields(scope *s, struct fields in, const char *const *known, size_t count);
void require_field(scope *s, struct fields in, const char *key);

// Each of these refuses a value of another kind, and gives NULL or `otherwise` for an absent one.
const json *typed_field(scope *s, struct fields in, const char *key, enum json_kind kind);
const char *text_field(scope *s, struct fields in, const char *key);
bool flag_field(scope *s, struct fields in, const char *key, bool otherwise);
double number_field(scope *s, struct fields in, const char *key, double least, double most,
                    double otherwise);
// A number too large for the result counts as the largest that fits.
int64_t whole_field(scope *s, struct fields in, const char *key, int64_t least, int64_t most,
                    int64_t otherwise);
// Gives a whole number of any size, modulo 2^64.
uint64_t wrapped_field(scope *s, struct fields in, const char *key, uint64_t otherwise);
const char *choice_field(scope *s, struct fields in, const char *key, const char *const *choices,
                         size_t count);
#define CHOICE_FIELD(s, in, key, ...)                                                              \
    choice_field(s, in, key, (const char *const[]){__VA_ARGS__},                                   \
                 COUNT_OF(((const char *const[]){__VA_ARGS__})))
// Gives an array or an object, and refuses one with more than `most` members.
const json *container_field(scope *s, struct fields in, const char *key, enum json_kind kind,
                            size_t most);
// Gives the strings of an array, or a lone string as a list of one.
string_list texts_field(scope *s, struct fields in, const char *key);

// These give the object under a key, and an object in the array under a key.
struct fields inner_fields(scope *s, struct fields in, const char *key);
struct fields item_fields(scope *s, struct fields in, const char *key, size_t position);

// Says whether a value is anything but absent, null, false, 0 or empty.
bool has_content(const json *value);
