// The values of one kind that a case allows.
#pragma once

#include "cases.h"

// What it costs to have llguidance compile a pattern or a number on trial.
enum { TRIAL_STEPS = 100 };

void add_numbers(scope *s, struct values *values, struct choices *choices, const node_list *nodes,
                 bool is_whole);
void add_strings(scope *s, struct values *values, struct choices *choices, const node_list *nodes);
// Matches the texts in which a pattern in Rust's syntax is found, or returns "" if llguidance
// cannot follow the pattern.
const char *searching(scope *s, struct values *values, const char *pattern, const node_list *nodes);

// These return a rule's expression, which is empty if no value fits.
const char *arrays_of(scope *s, struct values *values, const node_list *nodes);
const char *objects_of(scope *s, struct values *values, const node_list *nodes,
                       const struct object_style *style);
