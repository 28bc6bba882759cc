// The last check of JSON: the jsonschema library holds the value that the user gets to its schema.
//
// Every call here may wait for an answer. None changes a checker, so a later phase may use one.
#pragma once

#include "nodes.h"

struct checker {
    const struct node *root;
    const char *name;
};

// `schema` has passed `plain_schema`, and lasts as long as the checker. A schema that cannot be
// checked is refused at once.
const struct checker *new_checker(scope *s, const json *schema, const char *name);
// Refuses a schema's nodes if the library cannot search with their patterns.
void check_patterns(scope *s, node_list nodes, const char *name);
// Says why a value is not known to fit the schema, or returns "".
const char *fault_of_value(scope *s, const struct checker *checker, const json *value);
// Does the same for a whole text, which must be JSON that all readers agree on.
const char *fault_of_json(scope *s, const struct checker *checker, const char *text);
// Returns the keys of an object whose values break some part of the schema. If the check is given
// up there are none, and `fault_of_value` says so.
struct index faulty_keys(scope *s, const struct checker *checker, const json *object);

// Returns those of a schema's own values, such as an `enum`, that fit one of its nodes. Until the
// answer is there all of them do, so `settle` afterwards. `steps` counts the work of all such
// calls.
json *fitting_values(scope *s, const struct checker *checker, const struct node *node,
                     const json *values, size_t *steps);
