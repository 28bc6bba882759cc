// The keys of other servers: each is respelled, is known to change nothing, or is refused.
#pragma once

#include "base/json.h"

// Returns a request without its nulls, and with other servers' names for a key respelled. Any key
// that is not served must be known to change nothing.
const json *served_keys(scope *s, const json *given, bool (*is_served)(const char *key));
