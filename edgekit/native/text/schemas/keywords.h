// The keywords of one schema, apart from the schemas inside it.
#pragma once

#include "base/json.h"

// Respells what earlier drafts say otherwise, and what clients in typed languages write.
json *in_latest_draft(scope *s, const json *schema);
// Returns the keywords that constrain a value and hold no schema, or refuses one of a wrong shape.
json *plain_keywords(scope *s, const json *schema, const char *name, const char *place);
