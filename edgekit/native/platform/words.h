// Comparing strings without libc.
#pragma once

// Returns what follows `start` in `text`, or 0 if the text starts otherwise.
static inline const char *text_after(const char *text, const char *start) {
    while (*start && *text == *start) {
        text++;
        start++;
    }
    return *start ? 0 : text;
}

// Returns what follows the first `part` in `text`, or 0 if the text has none.
static inline const char *text_beyond(const char *text, const char *part) {
    while (*text && !text_after(text, part)) {
        text++;
    }
    return text_after(text, part);
}

static inline int same_text(const char *one, const char *other) {
    const char *rest = text_after(one, other);
    return rest && !*rest;
}
