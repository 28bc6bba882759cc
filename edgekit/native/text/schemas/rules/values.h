// The values that a schema allows, as rules of a grammar, in any notation.
//
// An empty expression stands for no value at all.
#pragma once

#include "members.h"
#include "notations.h"
#include "text/schemas/checker.h"
#include "text/schemas/nodes.h"

// Adds the rules of one schema to a grammar. It lasts for one phase.
struct values {
    struct grammar *grammar;
    const struct checker *checker;
    struct notation notation;
    // What cannot be forced is refused, and not left to the last check.
    bool is_strict;
    // The rest belongs to this folder. The tables hold expressions by their nodes, pattern or
    // range.
    struct table rules, searches, numbers;
    size_t steps, checking_steps, depth;
};

// How the members of an object are spelled. Both functions take the nodes that the value must fit.
struct object_style {
    struct member_rule (*member)(scope *s, struct values *values, const void *context,
                                 const char *key, const node_list *nodes);
    // Matches a member whose key is not `taken`, and fits the terminal `names` unless that is NULL.
    struct member_rule (*other_member)(scope *s, struct values *values, const void *context,
                                       const char *names, const string_list *taken,
                                       const node_list *nodes);
    bool has_braces;
    const void *context;
};

// The style of the notation itself.
extern const struct object_style NOTATION_OBJECTS;

struct values *new_values(scope *s, struct grammar *grammar, const struct checker *checker,
                          struct notation notation, bool is_strict);
// Matches a value of the whole schema. Unless `style` is NULL, that is an object in this style.
// This may wait for answers.
const char *whole_value(scope *s, struct values *values, const struct object_style *style);

struct kind_expression {
    // "null", "boolean", "number", "array" or "object".
    const char *kind, *expression;
};

// What one value may be.
struct choices {
    LIST(struct string_set) strings;
    LIST(struct kind_expression) terminals, rules;
};

// These are for a style's functions. Each describes a value that fits all of the nodes.
struct choices choices_of(scope *s, struct values *values, const node_list *nodes);
const char *value_rule(scope *s, struct values *values, const node_list *nodes);
