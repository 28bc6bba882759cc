// Keeping a reply in JSON from giving one object the same key twice, which no grammar can.
#pragma once

#include "parts.h"
#include "text/grammars/constraint.h"

// `parts` are those of a reply that has not begun. The flags say which of them are JSON. The guard
// lies and grows in the arena of `s`.
struct token_guard guard_of_keys(scope *s, const struct vocabulary *vocabulary,
                                 struct reply_parts parts, bool in_answer, bool in_calls);
