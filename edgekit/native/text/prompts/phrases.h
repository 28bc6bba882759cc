// Finding which of many phrases a text begins with, at a cost that barely follows their number.
#pragma once

#include "base/text.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

// This bounds the work at each place of a text.
enum { MOST_PHRASE_BYTES = 1024 };

struct phrase {
    const char *text;
    size_t size_bytes;
    int32_t id;
};

// A set of phrases starts as zeros. Add the phrases, and sort them before the first search.
struct phrases {
    LIST(struct phrase) list;
    bool is_first_byte[256];
};

// The text is not empty, and is not copied.
void add_phrase(scope *s, struct phrases *phrases, const char *text, int32_t id);
void sort_phrases(struct phrases *phrases);

// Returns the longest phrase of at most `most_bytes` that `text` begins with, or NULL.
const struct phrase *phrase_at(const struct phrases *phrases, const char *text, size_t most_bytes);
// Returns the first phrase in `*text`, or NULL. If there is one, `*text` moves to its start.
const struct phrase *next_phrase(const struct phrases *phrases, const char **text);

string_list sorted_texts(scope *s, const string_list *texts);
// Returns the text before, between and after a separator, which is not empty.
string_list split_at(scope *s, const char *text, const char *separator);
