// Ending a text before the first stop string, and holding back what may become one.
#pragma once

#include "text/prompts/tokenizer.h"

struct stop_finder {
    bool has_stopped;
    // The rest belongs to stops.c.
    LIST(struct stop) stops;
    id_list named_tokens;
    builder text;
    size_t released;
};

// The finder grows in the arena of `s`.
struct stop_finder new_stop_finder(scope *s, const string_list *stops,
                                   const struct tokenizer *tokenizer);
// Returns the text that is now safe to show. `piece` is the text that `token` added, which is -1 if
// there was none.
const char *text_before_stop(scope *s, struct stop_finder *finder, const char *piece,
                             int32_t token);
// Returns what is held back, for a text that has ended.
const char *held_for_stops(scope *s, const struct stop_finder *finder);
