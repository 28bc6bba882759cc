#include "values.h"

#include "kinds.h"
#include "text/questions.h"

enum { BYTES_IN_A_STEP = 64 };

struct values *new_values(scope *s, struct grammar *grammar, const struct checker *checker,
                          struct notation notation, bool is_strict) {
    struct values *values = NEW(s, struct values);
    *values = (struct values){
        .grammar = grammar, .checker = checker, .notation = notation, .is_strict = is_strict};
    return values;
}

static struct member_rule in_notation(scope *s, struct values *values, const char *key,
                                      const node_list *nodes) {
    const char *value = value_rule(s, values, nodes);
    if (!*value) {
        return (struct member_rule){0};
    }
    const char *first = format(s, "%s %s", key, value);
    return (struct member_rule){first, notation_separated(s, &values->notation, first), false};
}

static struct member_rule own_member(scope *s, struct values *values, const void *context,
                                     const char *key, const node_list *nodes) {
    (void)context;
    return in_notation(s, values, notation_key(s, &values->notation, values->grammar, key), nodes);
}

static struct member_rule own_other_member(scope *s, struct values *values, const void *context,
                                           const char *names, const string_list *taken,
                                           const node_list *nodes) {
    (void)context;
    const char *key = notation_other_key(s, &values->notation, values->grammar, names, taken);
    return in_notation(s, values, key, nodes);
}

const struct object_style NOTATION_OBJECTS = {own_member, own_other_member, true, NULL};

// Returns a keyword of a node that concerns this kind of value and that no grammar can follow.
static const char *unforced_keyword(const struct node *node, const char *kind) {
    bool is_array = equal(kind, "array");
    bool is_object = equal(kind, "object");
    const struct {
        const char *keyword;
        bool applies;
    } keywords[] = {
        {"not", node->inner[NOT]},
        {"if", node->inner[IF]},
        {"uniqueItems", is_array && json_is_true(json_get(node->keywords, "uniqueItems"))},
        {"contains", is_array && node->inner[CONTAINS]},
        {"unevaluatedItems", is_array && !allows_anything(inner_node(node, UNEVALUATED_ITEMS, 0))},
        {"dependentRequired",
         is_object && json_count(json_get(node->keywords, "dependentRequired"))},
        {"dependentSchemas", is_object && inner_node(node, DEPENDENT_SCHEMAS, 0)},
        {"propertyNames", is_object && !allows_anything(inner_node(node, PROPERTY_NAMES, 0))},
        {"unevaluatedProperties",
         is_object && !allows_anything(inner_node(node, UNEVALUATED_PROPERTIES, 0))},
    };
    for (size_t n = 0; n < COUNT_OF(keywords); n++) {
        if (keywords[n].applies) {
            return keywords[n].keyword;
        }
    }
    return NULL;
}

static void note_unforced(scope *s, const struct values *values, const node_list *nodes,
                          const char *kind) {
    for (size_t n = 0; n < nodes->count; n++) {
        const char *keyword = unforced_keyword(nodes->items[n], kind);
        if (keyword) {
            cannot_force(s, values, nodes->items[n]->place,
                         format(s, "no grammar can follow %s", keyword));
        }
    }
}

static void add_scalar(scope *s, const struct values *values, struct choices *choices,
                       const char *kind, const json *value) {
    const char *terminal = notation_scalar(s, &values->notation, value);
    PUSH(s, &choices->terminals, (struct kind_expression){kind, terminal});
}

static void add_kind(scope *s, struct values *values, struct choices *choices,
                     const node_list *nodes, const char *kind) {
    note_unforced(s, values, nodes, kind);
    if (equal(kind, "null")) {
        add_scalar(s, values, choices, kind, json_null(s));
    } else if (equal(kind, "boolean")) {
        add_scalar(s, values, choices, kind, json_bool(s, true));
        add_scalar(s, values, choices, kind, json_bool(s, false));
    } else if (equal(kind, "string")) {
        add_strings(s, values, choices, nodes);
    } else if (equal(kind, "integer")) {
        add_numbers(s, values, choices, nodes, !allows_kind(nodes, "number"));
    } else {
        const char *rule = equal(kind, "array") ? arrays_of(s, values, nodes)
                                                : objects_of(s, values, nodes, &NOTATION_OBJECTS);
        if (*rule) {
            PUSH(s, &choices->rules, (struct kind_expression){kind, rule});
        }
    }
}

// Strings are collected in `texts`, to become one terminal.
static void add_listed(scope *s, struct values *values, struct choices *choices, string_list *texts,
                       const json *value, const char *place) {
    static const char *const KINDS[] = {[JSON_NULL] = "null",
                                        [JSON_BOOL] = "boolean",
                                        [JSON_NUMBER] = "number",
                                        [JSON_ARRAY] = "array",
                                        [JSON_OBJECT] = "object"};
    if (json_text(value)) {
        PUSH(s, texts, value->text);
    } else if (value->text) {
        add_scalar(s, values, choices, KINDS[value->kind], value);
    } else {
        node_list exactly = case_of_exactly(s, value, place);
        add_kind(s, values, choices, &exactly, KINDS[value->kind]);
    }
}

struct choices choices_of(scope *s, struct values *values, const node_list *nodes) {
    static const char *const KINDS[] = {"null", "boolean", "integer", "string", "array", "object"};
    if (values->depth++ > MOST_SCHEMA_LEVELS) {
        settle(s);
        refuse_deep_schema(s, values->checker->name, place_of_case(nodes));
    }
    struct choices choices = {0};
    string_list texts = {0};
    case_list cases = cases_of(s, values, nodes);
    for (size_t at = 0; at < cases.count; at++) {
        const node_list *each = &cases.items[at];
        spend(s, values, 0, each);
        const json *listed = listed_values(s, values, each);
        for (size_t n = 0; !listed && n < COUNT_OF(KINDS); n++) {
            if (allows_kind(each, KINDS[n])) {
                add_kind(s, values, &choices, each, KINDS[n]);
            }
        }
        FOR_EACH(value, listed) {
            spend(s, values, value->text ? strlen(value->text) / BYTES_IN_A_STEP : 0, each);
            add_listed(s, values, &choices, &texts, value, place_of_case(each));
        }
    }
    if (texts.count) {
        PUSH(s, &choices.strings, (struct string_set){.listed = texts, .most = NO_MOST});
    }
    values->depth--;
    return choices;
}

static int compare_texts(const void *one, const void *other) {
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

// Returns the same key for all lists of the same nodes.
static const char *key_of(scope *s, const node_list *nodes) {
    string_list identities = {0};
    for (size_t n = 0; n < nodes->count; n++) {
        if (!allows_anything(nodes->items[n])) {
            PUSH(s, &identities, identity_of(s, nodes->items[n]));
        }
    }
    if (identities.count) {
        qsort((void *)identities.items, identities.count, sizeof(char *), compare_texts);
    }
    return either(s, &identities);
}

static const char *either_choice(scope *s, struct values *values, const struct choices *choices) {
    string_list scalars = {0};
    for (size_t n = 0; n < choices->terminals.count; n++) {
        PUSH(s, &scalars, choices->terminals.items[n].expression);
    }
    string_list all = {0};
    for (size_t n = 0; n < choices->strings.count; n++) {
        const struct string_set *strings = &choices->strings.items[n];
        PUSH(s, &all, notation_string(s, &values->notation, values->grammar, strings, "\"'"));
    }
    if (scalars.count) {
        PUSH(s, &all, grammar_terminal(s, values->grammar, either(s, &scalars)));
    }
    for (size_t n = 0; n < choices->rules.count; n++) {
        PUSH(s, &all, choices->rules.items[n].expression);
    }
    return either(s, &all);
}

const char *value_rule(scope *s, struct values *values, const node_list *nodes) {
    const char *key = key_of(s, nodes);
    const char *name = table_get(&values->rules, key);
    if (name) {
        return name;
    }
    name = grammar_new_name(s, values->grammar, "rule");
    table_set(s, &values->rules, key, (void *)name);
    struct choices choices = choices_of(s, values, nodes);
    const char *found = either_choice(s, values, &choices);
    // Inner rules may have the name by now.
    grammar_define(s, values->grammar, name, *found ? found : "/[^\\s\\S]/");
    name = *found ? name : "";
    table_set(s, &values->rules, key, (void *)name);
    return name;
}

static const char *only_objects(scope *s, struct values *values, const node_list *nodes,
                                const struct object_style *style) {
    string_list found = {0};
    case_list cases = cases_of(s, values, nodes);
    for (size_t at = 0; at < cases.count; at++) {
        const node_list *each = &cases.items[at];
        const json *listed = listed_values(s, values, each);
        if (!listed && allows_kind(each, "object")) {
            note_unforced(s, values, each, "object");
            PUSH(s, &found, objects_of(s, values, each, style));
        }
        FOR_EACH(value, listed) {
            if (json_is(value, JSON_OBJECT)) {
                node_list exactly = case_of_exactly(s, value, place_of_case(each));
                PUSH(s, &found, objects_of(s, values, &exactly, style));
            }
        }
    }
    return either(s, &found);
}

// Returns the place of the innermost required property that no value fits. Properties form a tree,
// as only a reference leads back.
static const char *emptiest_place(scope *s, const struct values *values, const struct node *node) {
    FOR_EACH(key, json_get(node->keywords, "required")) {
        const struct node *inner = inner_named(node, PROPERTIES, key->text);
        if (inner && equal(table_get(&values->rules, identity_of(s, inner)), "")) {
            return emptiest_place(s, values, inner);
        }
    }
    return node->place;
}

const char *whole_value(scope *s, struct values *values, const struct object_style *style) {
    const struct node *root = values->checker->root;
    const node_list nodes = {.items = &root, .count = 1};
    const char *found =
        style ? only_objects(s, values, &nodes, style) : value_rule(s, values, &nodes);
    settle(s);
    if (!*found) {
        refuse_schema(s, values->checker->name, emptiest_place(s, values, root),
                      "no value fits it");
    }
    return grammar_rule(s, values->grammar, found);
}
