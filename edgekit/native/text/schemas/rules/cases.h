// A schema as cases: sets of nodes that all hold for one value, with no choice left among them.
#pragma once

#include "values.h"

typedef LIST(node_list) case_list;

// Returns a case for each way through the choices. `oneOf` is taken as `anyOf`.
case_list cases_of(scope *s, struct values *values, const node_list *nodes);
// Returns the case that only this list or object fits.
node_list case_of_exactly(scope *s, const json *value, const char *place);

const char *place_of_case(const node_list *nodes);
// These return what a keyword holds in each node that has it.
json *all_values(scope *s, const node_list *nodes, const char *keyword);
node_list all_inner(scope *s, const node_list *nodes, enum applicator applicator);
// An integer is also a "number".
bool allows_kind(const node_list *nodes, const char *kind);
// Returns the values of the shortest `enum` that fit the rest of the case, or NULL without one.
const json *listed_values(scope *s, struct values *values, const node_list *nodes);

struct counts {
    int64_t least, most;
};

// `of` is "Length", "Items" or "Properties".
struct counts counts_of(scope *s, const node_list *nodes, const char *of);
// Says whether no reply can have so many.
bool is_impossible(struct counts counts);

// Counts the work on a schema, and refuses one that takes too much.
void spend(scope *s, struct values *values, size_t steps, const node_list *nodes);
// Leaves something that cannot be forced to the last check, or refuses it.
void cannot_force(scope *s, const struct values *values, const char *place, const char *cause);
