#include "nodes.h"

#include "keywords.h"
#include "references.h"

const char *applicator_name(enum applicator applicator) {
    static const char *const NAMES[APPLICATOR_COUNT] = {
        [ALL_OF] = "allOf",
        [ANY_OF] = "anyOf",
        [ONE_OF] = "oneOf",
        [PREFIX_ITEMS] = "prefixItems",
        [PROPERTIES] = "properties",
        [PATTERN_PROPERTIES] = "patternProperties",
        [DEPENDENT_SCHEMAS] = "dependentSchemas",
        [ITEMS] = "items",
        [CONTAINS] = "contains",
        [UNEVALUATED_ITEMS] = "unevaluatedItems",
        [NOT] = "not",
        [IF] = "if",
        [THEN] = "then",
        [ELSE] = "else",
        [ADDITIONAL_PROPERTIES] = "additionalProperties",
        [PROPERTY_NAMES] = "propertyNames",
        [UNEVALUATED_PROPERTIES] = "unevaluatedProperties",
    };
    return NAMES[applicator];
}

enum applicator applicator_named(const char *keyword) {
    enum applicator each = 0;
    while (each < APPLICATOR_COUNT && !equal(keyword, applicator_name(each))) {
        each++;
    }
    return each;
}

void add_node(scope *s, node_list *nodes, const struct node *node) {
    if (node) {
        PUSH(s, nodes, node);
    }
}

struct node *new_node(scope *s, const json *keywords, const char *place) {
    struct node *node = NEW(s, struct node);
    *node = (struct node){.place = place, .keywords = keywords};
    return node;
}

struct node *constant_node(scope *s, const json *value, const char *place) {
    json *values = json_array(s);
    json_push(s, values, value);
    return new_node(s, JSON_OBJECT_OF(s, {"enum", values}), place);
}

static struct inner_nodes *with_keyword(scope *s, struct node *node, enum applicator applicator) {
    if (!node->inner[applicator]) {
        node->inner[applicator] = NEW(s, struct inner_nodes);
    }
    return node->inner[applicator];
}

void add_inner(scope *s, struct node *node, enum applicator applicator, const char *key,
               const struct node *inner) {
    struct inner_nodes *all = with_keyword(s, node, applicator);
    PUSH(s, &all->nodes, inner);
    if (key) {
        add_to_index(s, &all->index, key);
    }
}

bool allows_anything(const struct node *node) {
    for (enum applicator each = 0; node && each < APPLICATOR_COUNT; each++) {
        if (node->inner[each]) {
            return false;
        }
    }
    return !node || !json_count(node->keywords);
}

node_list inner_nodes(const struct node *node, enum applicator applicator) {
    return node->inner[applicator] ? node->inner[applicator]->nodes : (node_list){0};
}

string_list inner_keys(const struct node *node, enum applicator applicator) {
    return node->inner[applicator] ? node->inner[applicator]->index.keys : (string_list){0};
}

const struct node *inner_node(const struct node *node, enum applicator applicator,
                              size_t position) {
    node_list all = inner_nodes(node, applicator);
    return position < all.count ? all.items[position] : NULL;
}

const struct node *inner_named(const struct node *node, enum applicator applicator,
                               const char *key) {
    const struct inner_nodes *all = node->inner[applicator];
    return all ? inner_node(node, applicator, position_in(&all->index, key)) : NULL;
}

const char *identity_of(scope *s, const void *address) {
    return format(s, "%p", address);
}

void refuse_schema(scope *s, const char *name, const char *place, const char *cause) {
    refuse(s, "%s cannot be enforced at %s: %s.", name, shortened(s, place, 300),
           shortened(s, cause, 300));
}

void refuse_deep_schema(scope *s, const char *name, const char *place) {
    refuse_schema(
        s, name, place,
        format(s, "it is nested more than %d deep through its references", MOST_SCHEMA_LEVELS));
}

struct schema_reader {
    const char *name;
    const struct references *references;
    // By the identity of its JSON, each schema's `struct reading`.
    struct table readings;
    node_list nodes;
};

struct reading {
    struct node *node;
    // How many levels may lie below the node, and how many are known to.
    int levels_left, height;
};

static void read_keywords(scope *s, struct schema_reader *reader, struct reading *reading,
                          const json *given);

// Returns the node of a schema that lies one level below `outer`.
static const struct node *read_node(scope *s, struct schema_reader *reader, struct reading *outer,
                                    const json *given, const char *place) {
    if (json_is(given, JSON_BOOL)) {
        return json_is_true(given) ? new_node(s, NULL, place) : constant_node(s, NULL, place);
    }
    if (!json_is(given, JSON_OBJECT)) {
        refuse_schema(s, reader->name, place, "a schema is an object, true or false");
    }
    const char *identity = identity_of(s, given);
    struct reading *reading = table_get(&reader->readings, identity);
    if ((reading ? reading->height : 0) >= outer->levels_left) {
        refuse_deep_schema(s, reader->name, place);
    }
    if (!reading) {
        reading = NEW(s, struct reading);
        reading->node = new_node(s, NULL, place);
        table_set(s, &reader->readings, identity, reading);
        PUSH(s, &reader->nodes, reading->node);
        // A reference back to this node finds it without a height.
        struct reading open = {reading->node, outer->levels_left - 1, 0};
        read_keywords(s, reader, &open, given);
        *reading = open;
    }
    outer->height = MAX(outer->height, reading->height + 1);
    return reading->node;
}

static void read_applicator(scope *s, struct schema_reader *reader, struct reading *reading,
                            enum applicator applicator, const json *value) {
    struct node *node = reading->node;
    const char *keyword = applicator_name(applicator);
    const char *place = format(s, "%s/%s", shortened(s, node->place, 300), keyword);
    bool is_table = holds_table(applicator);
    if (!is_table && !holds_list(applicator)) {
        add_inner(s, node, applicator, NULL, read_node(s, reader, reading, value, place));
        return;
    }
    if (!json_is(value, is_table ? JSON_OBJECT : JSON_ARRAY)) {
        refuse_schema(s, reader->name, node->place,
                      format(s, "%s must be %s", keyword, is_table ? "an object" : "a list"));
    }
    with_keyword(s, node, applicator);
    FOR_EACH(each, value) {
        const char *key = is_table ? json_key(value, each_at) : NULL;
        const char *own =
            key ? format(s, "%s/%s", place, key) : format(s, "%s/%zu", place, each_at);
        add_inner(s, node, applicator, key, read_node(s, reader, reading, each, own));
    }
}

static void read_reference(scope *s, struct schema_reader *reader, struct reading *reading,
                           const json *given) {
    const json *link = json_get(given, "$ref");
    const json *target = target_of(s, reader->references, given);
    if (!target) {
        const char *spelled = link->text ? link->text : json_write(s, link);
        refuse_schema(s, reader->name, reading->node->place,
                      format(s, "$ref %s is not in this schema", spelled));
    }
    const struct node *referred = read_node(s, reader, reading, target, link->text);
    node_list *all = &with_keyword(s, reading->node, ALL_OF)->nodes;
    node_list later = *all;
    *all = (node_list){0};
    PUSH(s, all, referred);
    PUSH_ALL(s, all, later.items, later.count);
}

static void read_keywords(scope *s, struct schema_reader *reader, struct reading *reading,
                          const json *given) {
    struct node *node = reading->node;
    const json *schema = in_latest_draft(s, given);
    node->keywords = plain_keywords(s, schema, reader->name, node->place);
    FOR_EACH(value, schema) {
        enum applicator applicator = applicator_named(json_key(schema, value_at));
        if (applicator < APPLICATOR_COUNT) {
            read_applicator(s, reader, reading, applicator, value);
        }
    }
    if (json_get(schema, "const")) {
        add_inner(s, node, ALL_OF, NULL, constant_node(s, json_get(schema, "const"), node->place));
    }
    if (json_get(schema, "$ref")) {
        read_reference(s, reader, reading, given);
    }
}

node_list read_schema(scope *s, const json *schema, const char *name) {
    struct schema_reader reader = {.name = name, .references = references_in(s, schema)};
    read_node(s, &reader, &(struct reading){.levels_left = MOST_SCHEMA_LEVELS + 1}, schema, "#");
    return reader.nodes;
}
