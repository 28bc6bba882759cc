// The limits on an untrusted JSON schema. A `name` is what a refusal calls it: "The JSON schema".
#pragma once

#include "base/json.h"

// Returns the schema, or refuses it unless it is an object within the limits. This never waits.
const json *plain_schema(scope *s, const json *given, const char *name);
// Refuses a schema, a pattern or a grammar that is too long.
void check_size(scope *s, const char *text, const char *name);
// Refuses a schema after a user's `%json` that llguidance would round, or crash on. This may wait.
void check_lark_schema(scope *s, const json *schema, const char *name);
