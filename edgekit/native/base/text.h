// Strings, and the one builder of them.
//
// A string is UTF-8 and ends with a zero. The character U+0000 lies in it as the two bytes of
// NUL_CHARACTER, which reading and writing JSON convert. No string is changed once it is made.
#pragma once

#include "scope.h"

#define NUL_CHARACTER "\xC0\x80"
#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

typedef LIST(char) builder;

void append(scope *s, builder *to, const char *text);
void append_bytes(scope *s, builder *to, const void *bytes, size_t count);
void append_character(scope *s, builder *to, uint32_t code_point);
PRINTF_LIKE(3) void append_format(scope *s, builder *to, const char *pattern, ...);
// Returns the text so far, which holds until the builder changes.
const char *built(const builder *from);

PRINTF_LIKE(2) const char *format(scope *s, const char *pattern, ...);
__attribute__((format(printf, 2, 0))) const char *format_list(scope *s, const char *pattern,
                                                              va_list values);
const char *copied(scope *s, const char *text);
// Returns a string of the first `count` bytes.
const char *first_bytes(scope *s, const char *text, size_t count);
// Returns at most the first `count` characters, as a message shows of a user's text.
const char *shortened(scope *s, const char *text, size_t count);
const char *joined(scope *s, const string_list *texts, const char *separator);
const char *replaced(scope *s, const char *text, const char *old, const char *new);
// Spells a count with commas, as in 16,384.
const char *with_commas(scope *s, uint64_t count);

static inline bool equal(const char *one, const char *other) {
    return one && other && !strcmp(one, other);
}

static inline bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

bool ends_with(const char *text, const char *end);
bool is_among(const char *text, const char *const *words, size_t count);
#define IS_AMONG(text, ...)                                                                        \
    is_among(text, (const char *const[]){__VA_ARGS__},                                             \
             COUNT_OF(((const char *const[]){__VA_ARGS__})))

// Returns the character at `*at`, which must be sound, and moves past it.
uint32_t next_character(const char **at);
// Returns the length of the sound UTF-8 character that `count` bytes begin with, or else 0.
size_t character_bytes(const void *bytes, size_t count);
size_t character_count(const char *text);

// Spaces are those of Python's `str.strip`.
bool is_space(uint32_t code_point);
const char *after_spaces(const char *text);
// Returns how many of the first `count` bytes are left without the spaces at their end.
size_t before_spaces(const char *text, size_t count);
