// The many ways in which clients say how much a model should reason, as template variables.
#pragma once

#include "text/fields.h"

bool is_effort_key(const char *key);
// Returns those wishes of a chat request that a template has a variable for.
json *effort_variables(scope *s, struct fields request, const string_list *known);
