// The bytes that tokens spell, and finding the longest token that some bytes begin with.
#pragma once

#include "base/json.h"

struct token_bytes {
    // The bytes may be a part of a character, and may hold zeros.
    const uint8_t *bytes;
    size_t count;
};

struct spelling {
    struct token_bytes spelled;
    int32_t token;
};

typedef LIST(struct spelling) spelling_list;

// U+0000 stays NUL_CHARACTER.
static inline struct token_bytes string_as_bytes(const char *text) {
    return (struct token_bytes){(const uint8_t *)text, strlen(text)};
}

static inline struct token_bytes after_bytes(struct token_bytes text, size_t count) {
    return (struct token_bytes){text.bytes + count, text.count - count};
}

// Returns a string's UTF-8, in which U+0000 is a zero.
struct token_bytes bytes_of_string(scope *s, const char *text);

// Returns the bytes of each of the first `count` tokens, in the arena of `kept`. An id with no
// token has none. This may wait for an answer.
struct token_bytes *bytes_of_tokens(scope *s, scope *kept, size_t count);

void sort_spellings(spelling_list *spellings);
// Returns the longest of the sorted spellings that `text` begins with, or NULL. Of equal ones, it
// takes the highest token, as a token for a lone byte comes early.
const struct spelling *longest_spelling(const spelling_list *sorted, struct token_bytes text);
