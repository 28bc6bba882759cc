#include "excerpts.h"

#include "patterns.h"

// The library recurses as this file does.
enum { MOST_LEVELS = 2 * MOST_SCHEMA_LEVELS };
// One step stands for so many bytes that the library may search or print, or that it must read.
enum { PRINTED_BYTES = 256, READ_BYTES = 16 };
// The library ends a search that backtracks after about so many steps. It also starts one anew at
// each byte, so a step stands for so many pairs of bytes.
enum { BACKTRACKING_STEPS = 1000, PAIRS_OF_BYTES = 8192 };

struct walk {
    // By its identity, each node that the value reaches. Its position is its name in the excerpt.
    struct table reached;
    json *searches, *texts;
    size_t steps, depth;
    // How many `anyOf` and `oneOf` lie around a node. The error of each holds those inside it.
    size_t choices;
    bool is_too_deep;
};

static bool is_given_up(const struct walk *walk) {
    return walk->is_too_deep || walk->steps > MOST_CHECKING_STEPS;
}

// Returns about the length of a value's spelling.
static size_t length_of(const json *value) {
    size_t length = 4 + (value && value->text ? strlen(value->text) : 0);
    FOR_EACH(inner, value) {
        length += length_of(inner) + (value->index ? strlen(json_key(value, inner_at)) : 0);
    }
    return length;
}

json *pattern_for_checker(scope *s, const char *pattern) {
    return json_string(s, portable_pattern(s, pattern, CHECKED_IN_SCHEMA));
}

// Either argument may be NULL.
static void note_search(scope *s, struct walk *walk, const char *pattern, const char *text) {
    if (pattern && text && may_backtrack(pattern)) {
        uint64_t pairs = (uint64_t)strlen(text) * strlen(text);
        walk->steps +=
            BACKTRACKING_STEPS + strlen(pattern) + MIN(pairs / PAIRS_OF_BYTES, MOST_CHECKING_STEPS);
        json_push(s, walk->searches,
                  JSON_OBJECT_OF(s, {"pattern", pattern_for_checker(s, pattern)}));
        json_push(s, walk->texts, json_string(s, text));
    }
}

static void visit(scope *s, struct walk *walk, const struct node *node, const json *value);

static void visit_all(scope *s, struct walk *walk, const struct node *node,
                      enum applicator applicator, const json *value) {
    node_list all = inner_nodes(node, applicator);
    for (size_t n = 0; n < all.count && !is_given_up(walk); n++) {
        visit(s, walk, all.items[n], value);
    }
}

static void visit_items(scope *s, struct walk *walk, const struct node *node, const json *array) {
    FOR_EACH(item, array) {
        const struct node *placed = inner_node(node, PREFIX_ITEMS, item_at);
        visit(s, walk, placed ? placed : inner_node(node, ITEMS, 0), item);
        visit_all(s, walk, node, CONTAINS, item);
        visit_all(s, walk, node, UNEVALUATED_ITEMS, item);
    }
}

// Every pattern is taken to match a key, and also not to.
static void visit_members(scope *s, struct walk *walk, const struct node *node,
                          const json *object) {
    FOR_EACH(value, object) {
        const char *key = json_key(object, value_at);
        const struct node *listed = inner_named(node, PROPERTIES, key);
        visit(s, walk, listed ? listed : inner_node(node, ADDITIONAL_PROPERTIES, 0), value);
        visit(s, walk, inner_named(node, DEPENDENT_SCHEMAS, key), object);
        string_list patterns = inner_keys(node, PATTERN_PROPERTIES);
        for (size_t n = 0; n < patterns.count && !is_given_up(walk); n++) {
            walk->steps += (strlen(patterns.items[n]) + strlen(key)) / PRINTED_BYTES;
            note_search(s, walk, patterns.items[n], key);
        }
        visit_all(s, walk, node, PATTERN_PROPERTIES, value);
        visit_all(s, walk, node, UNEVALUATED_PROPERTIES, value);
        visit_all(s, walk, node, PROPERTY_NAMES, &(json){.kind = JSON_STRING, .text = key});
    }
}

static void visit_inner(scope *s, struct walk *walk, const struct node *node, const json *value) {
    static const enum applicator IN_PLACE[] = {ALL_OF, ANY_OF, ONE_OF, NOT, IF, THEN, ELSE};
    for (size_t n = 0; n < COUNT_OF(IN_PLACE); n++) {
        bool is_choice = IN_PLACE[n] == ANY_OF || IN_PLACE[n] == ONE_OF;
        walk->choices += is_choice;
        visit_all(s, walk, node, IN_PLACE[n], value);
        walk->choices -= is_choice;
    }
    if (json_is(value, JSON_OBJECT)) {
        visit_members(s, walk, node, value);
    } else {
        visit_items(s, walk, node, value);
    }
}

// Takes every step that the library may take to check a value. `node` may be NULL.
static void visit(scope *s, struct walk *walk, const struct node *node, const json *value) {
    walk->is_too_deep |= node && walk->depth >= MOST_LEVELS;
    if (!node || is_given_up(walk)) {
        return;
    }
    table_set(s, &walk->reached, identity_of(s, node), (void *)node);
    // Each key that is missing makes an error of its own.
    size_t errors = 1 + json_count(json_get(node->keywords, "required"));
    walk->steps +=
        errors + walk->choices + (length_of(value) + length_of(node->keywords)) / PRINTED_BYTES;
    note_search(s, walk, json_text(json_get(node->keywords, "pattern")), json_text(value));
    walk->depth++;
    visit_inner(s, walk, node, value);
    // The library checks a value again to learn what was evaluated.
    if (node->inner[UNEVALUATED_ITEMS] || node->inner[UNEVALUATED_PROPERTIES]) {
        visit_inner(s, walk, node, value);
    }
    walk->depth--;
}

// Returns NULL for a node that the value does not reach.
static json *reference_to(scope *s, const struct walk *walk, const struct node *node) {
    size_t position = position_in(&walk->reached.index, identity_of(s, node));
    if (position == walk->reached.values.count) {
        return NULL;
    }
    return JSON_OBJECT_OF(s, {"$ref", json_string(s, format(s, "#/$defs/%zu", position))});
}

static const json *written_table(scope *s, const struct walk *walk, const struct node *node,
                                 enum applicator applicator) {
    json *table = json_object(s);
    string_list keys = inner_keys(node, applicator);
    for (size_t n = 0; n < keys.count; n++) {
        const char *key = keys.items[n];
        key = applicator == PATTERN_PROPERTIES ? pattern_for_checker(s, key)->text : key;
        while (applicator == PATTERN_PROPERTIES && json_get(table, key)) {
            key = format(s, "%s(?:)", key); // Two patterns have been respelled as one.
        }
        json_set(s, table, key, reference_to(s, walk, inner_node(node, applicator, n)));
    }
    return table;
}

static const json *written_inner(scope *s, const struct walk *walk, const struct node *node,
                                 enum applicator applicator) {
    if (holds_table(applicator)) {
        return written_table(s, walk, node, applicator);
    }
    json *list = json_array(s);
    node_list all = inner_nodes(node, applicator);
    for (size_t n = 0; n < all.count; n++) {
        const json *reference = reference_to(s, walk, all.items[n]);
        json_push(s, list, reference ? reference : json_bool(s, true));
    }
    if (!all.count && (applicator == ANY_OF || applicator == ONE_OF)) {
        json_push(s, list, json_bool(s, false)); // The library takes no empty list.
    }
    return holds_list(applicator) && list->count ? list : json_at(list, 0);
}

static const json *written_node(scope *s, struct walk *walk, const struct node *node) {
    json *schema = node->keywords ? json_copy(s, node->keywords, NULL) : json_object(s);
    for (enum applicator each = 0; each < APPLICATOR_COUNT; each++) {
        if (node->inner[each]) {
            walk->steps += inner_nodes(node, each).count;
            json_set(s, schema, applicator_name(each), written_inner(s, walk, node, each));
        }
    }
    if (json_get(schema, "type") && !json_count(json_get(schema, "type"))) {
        return json_bool(s, false);
    }
    if (json_get(schema, "pattern")) {
        json_set(s, schema, "pattern", pattern_for_checker(s, json_get(schema, "pattern")->text));
    }
    const char *pattern = named_pattern_of_format(s, json_text(json_get(schema, "format")));
    if (pattern) {
        schema = json_copy(s, schema, "format");
        json *all = json_get(schema, "allOf") ? json_get(schema, "allOf") : json_array(s);
        json_push(s, all, JSON_OBJECT_OF(s, {"pattern", json_string(s, pattern)}));
        json_set(s, schema, "allOf", all);
    }
    return schema;
}

struct excerpt excerpt_for(scope *s, const struct node *node, const json *value, size_t *steps) {
    struct walk walk = {.searches = json_array(s), .texts = json_array(s), .steps = *steps};
    visit(s, &walk, node, value);
    json *definitions = json_object(s);
    for (size_t n = 0; n < walk.reached.values.count && !is_given_up(&walk); n++) {
        const json *schema = written_node(s, &walk, walk.reached.values.items[n]);
        walk.steps += length_of(schema) / READ_BYTES;
        json_set(s, definitions, format(s, "%zu", n), schema);
    }
    *steps = walk.steps;
    if (walk.is_too_deep) {
        return (struct excerpt){.fault = "it is too deep or too large to be checked"};
    }
    if (is_given_up(&walk)) {
        return (struct excerpt){.fault = format(s, "it could not be checked in %s steps",
                                                with_commas(s, MOST_CHECKING_STEPS))};
    }
    json *schema = reference_to(s, &walk, node);
    json_set(s, schema, "$defs", definitions);
    return (struct excerpt){.schema = schema, .searches = walk.searches, .texts = walk.texts};
}
