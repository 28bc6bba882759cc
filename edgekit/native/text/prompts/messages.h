// Checking a conversation. Templates drop or garble, without a word, what they do not expect.
#pragma once

#include "base/json.h"

// The key of a reply's reasoning in a message.
#define REASONING_KEY "reasoning_content"

// Returns the messages in the form that templates read. With `takes_pictures`, a content may be a
// list of parts: {"type": "text", "text": "…"}, and {"type": "image"}, which may have "tiles".
json *checked_messages(scope *s, const json *messages, bool takes_pictures);

// Returns a content as a list of parts, which it may already be.
const json *as_parts(scope *s, const json *content);
// Returns a copy of a message with another content.
json *with_content(scope *s, const json *message, const json *content);

static inline bool has_role(const json *message, const char *role) {
    return equal(json_text(json_get(message, "role")), role);
}

static inline bool is_picture_part(const json *part) {
    return equal(json_text(json_get(part, "type")), "image");
}
