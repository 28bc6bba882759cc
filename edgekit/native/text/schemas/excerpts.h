// The part of a schema that one value reaches, as the checker takes it.
//
// A short schema can make its check take for ever, and the library cannot be interrupted. So the
// steps that it may take are counted here first.
#pragma once

#include "nodes.h"

enum { MOST_CHECKING_STEPS = 250000 };

struct excerpt {
    // A schema of draft 2020-12, or NULL if the check is given up.
    const json *schema;
    // Why the check is given up.
    const char *fault;
    // The searches that the library may give up: schemas with a `pattern`, and the text for each.
    const json *searches, *texts;
};

// The work is added to `steps`.
struct excerpt excerpt_for(scope *s, const struct node *node, const json *value, size_t *steps);
// Returns a schema's pattern as the checker takes it.
json *pattern_for_checker(scope *s, const char *pattern);
