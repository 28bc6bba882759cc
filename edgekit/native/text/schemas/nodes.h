// A JSON schema as nodes of one draft, 2020-12, with every reference resolved.
#pragma once

#include "base/json.h"

// A schema inside another is one level, and so is following a reference.
enum { MOST_SCHEMA_LEVELS = 192 };

// The keywords that hold schemas: first in a list, then under keys, and then one alone.
enum applicator {
    ALL_OF,
    ANY_OF,
    ONE_OF,
    PREFIX_ITEMS,
    PROPERTIES,
    PATTERN_PROPERTIES,
    DEPENDENT_SCHEMAS,
    ITEMS,
    CONTAINS,
    UNEVALUATED_ITEMS,
    NOT,
    IF,
    THEN,
    ELSE,
    ADDITIONAL_PROPERTIES,
    PROPERTY_NAMES,
    UNEVALUATED_PROPERTIES,
    APPLICATOR_COUNT,
};

const char *applicator_name(enum applicator applicator);
// Returns APPLICATOR_COUNT for any other keyword.
enum applicator applicator_named(const char *keyword);

static inline bool holds_list(enum applicator applicator) {
    return applicator < PROPERTIES;
}

static inline bool holds_table(enum applicator applicator) {
    return applicator >= PROPERTIES && applicator < ITEMS;
}

typedef LIST(const struct node *) node_list;

// Adding NULL does nothing.
void add_node(scope *s, node_list *nodes, const struct node *node);

// The schemas under one keyword, with their keys if they have any.
struct inner_nodes {
    node_list nodes;
    struct index index;
};

// A reference and a `const` are entries of `allOf`, so nodes may form cycles.
struct node {
    // Such as #/properties/a.
    const char *place;
    // The keywords that constrain a value and hold no schema. `type` is a list.
    const json *keywords;
    // NULL for a keyword that the schema lacks.
    struct inner_nodes *inner[APPLICATOR_COUNT];
};

// Returns every node that a schema uses, and the root first. Each is visited once.
node_list read_schema(scope *s, const json *schema, const char *name);

// `keywords` may be NULL.
struct node *new_node(scope *s, const json *keywords, const char *place);
// Returns a node that only this value fits, or with NULL one that none does.
struct node *constant_node(scope *s, const json *value, const char *place);
// `key` is NULL unless the keyword holds a table.
void add_inner(scope *s, struct node *node, enum applicator applicator, const char *key,
               const struct node *inner);
// Says whether a node has no keyword. NULL stands for such a node.
bool allows_anything(const struct node *node);

// These take a keyword that a node lacks for one that holds nothing.
node_list inner_nodes(const struct node *node, enum applicator applicator);
string_list inner_keys(const struct node *node, enum applicator applicator);
const struct node *inner_node(const struct node *node, enum applicator applicator, size_t position);
const struct node *inner_named(const struct node *node, enum applicator applicator,
                               const char *key);

// Returns a key by which a table tells one node or value from all others.
const char *identity_of(scope *s, const void *address);

_Noreturn void refuse_schema(scope *s, const char *name, const char *place, const char *cause);
_Noreturn void refuse_deep_schema(scope *s, const char *name, const char *place);
