// Refusing a grammar in Lark that would crash llguidance, hold it up, or be rounded by it.
#pragma once

#include "base/json.h"

// A refusal begins with `name`. `has_users_schemas` says that what follows %json has not been
// checked yet, and only then may this wait for an answer.
void check_limits(scope *s, const char *lark, const char *name, bool has_users_schemas);
