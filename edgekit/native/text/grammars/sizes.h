// How much text a pattern or a rule demands, which llguidance's own limits do not cover.
#pragma once

#include "base/text.h"

// Returns the limit that a regular expression is past, or "".
const char *fault_in_regex_size(scope *s, const char *pattern);
