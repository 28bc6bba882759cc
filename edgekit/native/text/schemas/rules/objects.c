// The objects that one case allows.
#include "kinds.h"
#include "text/grammars/lark.h"
#include "text/questions.h"
#include "text/schemas/patterns.h"

struct objects {
    struct values *values;
    const node_list *nodes;
    const struct object_style *style;
    // The keys that the case lists, and those that it requires.
    struct index keys, required;
    // A terminal's expression for the keys that `propertyNames` allows, or NULL without one.
    const char *names;
    // `propertyNames` lists all that it allows.
    bool has_listed_names;
};

static bool is_in_index(const struct index *index, const char *key) {
    return position_in(index, key) < index->keys.count;
}

static void add_keys(scope *s, struct index *keys, string_list more) {
    for (size_t n = 0; n < more.count; n++) {
        if (!is_in_index(keys, more.items[n])) {
            add_to_index(s, keys, more.items[n]);
        }
    }
}

static void read_names(scope *s, struct objects *objects) {
    node_list nodes = all_inner(s, objects->nodes, PROPERTY_NAMES);
    if (!nodes.count) {
        return;
    }
    const json *type = JSON_OBJECT_OF(s, {"type", json_of_strings(s, STRINGS("string"))});
    PUSH(s, &nodes, new_node(s, type, place_of_case(&nodes)));
    struct choices choices = choices_of(s, objects->values, &nodes);
    string_list terminals = {0};
    objects->has_listed_names = true;
    for (size_t n = 0; n < choices.strings.count; n++) {
        PUSH(s, &terminals, strings_unescaped(s, &choices.strings.items[n]));
        objects->has_listed_names &= choices.strings.items[n].listed.count > 0;
    }
    objects->names = either(s, &terminals);
    if (objects->has_listed_names && choices.strings.count) {
        add_keys(s, &objects->keys, choices.strings.items[0].listed);
    }
}

static void read_keys(scope *s, struct objects *objects) {
    const node_list *nodes = objects->nodes;
    for (size_t n = 0; n < nodes->count; n++) {
        add_keys(s, &objects->keys, inner_keys(nodes->items[n], PROPERTIES));
        FOR_EACH(key, json_get(nodes->items[n]->keywords, "required")) {
            add_keys(s, &objects->required, *STRINGS(key->text));
        }
    }
    read_names(s, objects);
    add_keys(s, &objects->keys, objects->required.keys);
    spend(s, objects->values, objects->keys.keys.count * nodes->count, nodes);
}

// Returns those of the listed keys that fit a node.
static struct index fitting_keys(scope *s, const struct objects *objects, const struct node *node) {
    struct values *values = objects->values;
    struct index fitting = {0};
    const json *keys = json_of_strings(s, &objects->keys.keys);
    FOR_EACH(key, fitting_values(s, values->checker, node, keys, &values->checking_steps)) {
        add_to_index(s, &fitting, key->text);
    }
    return fitting;
}

// Adds what one node says of each listed key's value to the list at the key's position.
static void add_value_nodes(scope *s, const struct objects *objects, const struct node *node,
                            node_list *lists) {
    string_list patterns = inner_keys(node, PATTERN_PROPERTIES);
    spend(s, objects->values, patterns.count * objects->keys.keys.count * 4, objects->nodes);
    struct index *found = NEW_ARRAY(s, struct index, patterns.count);
    for (size_t n = 0; n < patterns.count; n++) {
        const json *pattern = JSON_OBJECT_OF(s, {"pattern", json_string(s, patterns.items[n])});
        found[n] = fitting_keys(s, objects, new_node(s, pattern, node->place));
    }
    for (size_t at = 0; at < objects->keys.keys.count; at++) {
        const char *key = objects->keys.keys.items[at];
        size_t before = lists[at].count;
        add_node(s, &lists[at], inner_named(node, PROPERTIES, key));
        for (size_t n = 0; n < patterns.count; n++) {
            if (is_in_index(&found[n], key)) {
                add_node(s, &lists[at], inner_node(node, PATTERN_PROPERTIES, n));
            }
        }
        if (lists[at].count == before) {
            add_node(s, &lists[at], inner_node(node, ADDITIONAL_PROPERTIES, 0));
        }
    }
}

struct ranked_key {
    const char *rank;
    size_t position;
};

static int compare_keys(const void *first, const void *second) {
    const struct ranked_key *one = first;
    const struct ranked_key *other = second;
    int order = strcmp(one->rank, other->rank);
    return order ? order : (one->position > other->position) - (one->position < other->position);
}

// A template that sorts keys ignores their case.
static struct ranked_key *in_written_order(scope *s, const struct objects *objects) {
    string_list keys = objects->keys.keys;
    struct ranked_key *order = NEW_ARRAY(s, struct ranked_key, keys.count);
    for (size_t n = 0; n < keys.count; n++) {
        const json *lower = NULL;
        if (objects->values->notation.sorts_keys) {
            lower = ask_later(s, JSON_OBJECT_OF(s, {"ask", json_string(s, "lower_case")},
                                                {"text", json_string(s, keys.items[n])}));
        }
        order[n] = (struct ranked_key){lower ? json_get(lower, "text")->text : "", n};
    }
    qsort(order, keys.count, sizeof *order, compare_keys);
    return order;
}

// Returns false if a required key cannot come.
static bool add_listed(scope *s, const struct objects *objects, member_list *members) {
    string_list keys = objects->keys.keys;
    node_list *lists = NEW_ARRAY(s, node_list, keys.count);
    struct node *names = new_node(s, NULL, place_of_case(objects->nodes));
    for (size_t n = 0; n < objects->nodes->count; n++) {
        const struct node *node = objects->nodes->items[n];
        add_value_nodes(s, objects, node, lists);
        if (node->inner[PROPERTY_NAMES]) {
            add_inner(s, names, ALL_OF, NULL, inner_node(node, PROPERTY_NAMES, 0));
        }
    }
    struct index allowed = fitting_keys(s, objects, names);
    const struct ranked_key *order = in_written_order(s, objects);
    for (size_t n = 0; n < keys.count; n++) {
        const char *key = keys.items[order[n].position];
        struct member_rule member = {0};
        if (is_in_index(&allowed, key)) {
            member = objects->style->member(s, objects->values, objects->style->context, key,
                                            &lists[order[n].position]);
        }
        member.is_required = is_in_index(&objects->required, key);
        if (member.first) {
            PUSH(s, members, member);
        } else if (member.is_required) {
            return false;
        }
    }
    return true;
}

// Returns, by each pattern of `patternProperties`, the terminal that searches with it.
static struct table searches_of(scope *s, const struct objects *objects) {
    struct table searches = {0};
    for (size_t at = 0; at < objects->nodes->count; at++) {
        string_list patterns = inner_keys(objects->nodes->items[at], PATTERN_PROPERTIES);
        for (size_t n = 0; n < patterns.count; n++) {
            spend(s, objects->values, 1, objects->nodes);
            const char *portable = portable_pattern(s, patterns.items[n], FORCED_IN_SCHEMA);
            const char *search = searching(s, objects->values, portable, objects->nodes);
            if (*search) {
                table_set(s, &searches, patterns.items[n], (void *)search);
            } else {
                cannot_force(s, objects->values, place_of_case(objects->nodes),
                             format(s, "no grammar can follow the pattern %s", patterns.items[n]));
            }
        }
    }
    return searches;
}

// Matches a member whose key is not listed, and fits no pattern but `own`, which may be NULL.
static struct member_rule other_member(scope *s, const struct objects *objects,
                                       const struct table *searches, const char *own) {
    string_list parts = {0};
    if (objects->names) {
        PUSH(s, &parts, format(s, "(%s)", objects->names));
    }
    for (size_t n = 0; n < searches->values.count; n++) {
        const char *sign = equal(searches->index.keys.items[n], own) ? "" : "~";
        PUSH(s, &parts, format(s, "%s%s", sign, (const char *)searches->values.items[n]));
    }
    const char *names = parts.count ? joined(s, &parts, " & ") : NULL;
    if (names && matches_nothing(s, objects->values->grammar->vocabulary, names, "")) {
        return (struct member_rule){0};
    }
    node_list nodes = {0};
    for (size_t n = 0; n < objects->nodes->count; n++) {
        const struct node *node = objects->nodes->items[n];
        const struct node *inner = own ? inner_named(node, PATTERN_PROPERTIES, own) : NULL;
        add_node(s, &nodes, inner ? inner : inner_node(node, ADDITIONAL_PROPERTIES, 0));
    }
    return objects->style->other_member(s, objects->values, objects->style->context, names,
                                        &objects->keys.keys, &nodes);
}

static struct member_rule any_other_member(scope *s, const struct objects *objects) {
    struct table searches = searches_of(s, objects);
    string_list patterns = searches.index.keys;
    spend(s, objects->values, patterns.count * patterns.count * 20, objects->nodes);
    string_list firsts = {0};
    string_list laters = {0};
    for (size_t n = 0; n <= patterns.count; n++) {
        const char *own = n < patterns.count ? patterns.items[n] : NULL;
        struct member_rule member = other_member(s, objects, &searches, own);
        PUSH(s, &firsts, member.first);
        PUSH(s, &laters, member.later);
    }
    const char *first = either(s, &firsts);
    return (struct member_rule){*first ? first : NULL, either(s, &laters), false};
}

// A schema allows other keys by default, and a small model then makes them up without end.
static bool is_open(const struct objects *objects, bool needs_more) {
    bool lists_keys = false;
    bool names_others = false;
    for (size_t n = 0; n < objects->nodes->count; n++) {
        struct inner_nodes *const *inner = objects->nodes->items[n]->inner;
        lists_keys |= inner[PROPERTIES] != NULL;
        names_others |= inner[ADDITIONAL_PROPERTIES] || inner[PATTERN_PROPERTIES];
    }
    return !objects->has_listed_names && (!lists_keys || names_others || needs_more);
}

static const char *counted(scope *s, const struct objects *objects, member_list *members,
                           struct member_rule other, struct counts counts) {
    struct grammar *grammar = objects->values->grammar;
    int64_t listed = (int64_t)members->count;
    int64_t missing = MAX(counts.least - listed, 0);
    for (size_t n = 0; missing && n < members->count; n++) {
        members->items[n].is_required = true;
    }
    int64_t required = (int64_t)required_count(members);
    bool has_most = counts.most != NO_MOST;
    if ((missing && !other.first) || is_impossible(counts) ||
        (has_most && required > counts.most)) {
        return "";
    }
    bool counts_listed = required < listed && (counts.least > required || has_most);
    bool has_others = other.first && counts.most != required;
    bool is_free = objects->values->notation.is_free && !missing && !(has_others && has_most);
    if (listed && listed <= MOST_IN_ANY_ORDER && (counts_listed || is_free)) {
        return members_in_any_order(s, grammar, members, has_most ? (struct member_rule){0} : other,
                                    counts.least, counts.most);
    }
    if (counts_listed) {
        cannot_force(s, objects->values, place_of_case(objects->nodes),
                     format(s, "minProperties and maxProperties count up to %d listed keys",
                            MOST_IN_ANY_ORDER));
    }
    if (has_others) {
        int64_t most = has_most ? counts.most - required : NO_MOST;
        PUSH(s, members, repeated_member(s, other, missing, most));
    }
    return members_in_order(s, grammar, members);
}

const char *objects_of(scope *s, struct values *values, const node_list *nodes,
                       const struct object_style *style) {
    struct objects *objects = NEW(s, struct objects);
    *objects = (struct objects){.values = values, .nodes = nodes, .style = style};
    read_keys(s, objects);
    member_list members = {0};
    if (!add_listed(s, objects, &members)) {
        return "";
    }
    struct counts counts = counts_of(s, nodes, "Properties");
    struct member_rule other = {0};
    if (is_open(objects, counts.least > (int64_t)members.count)) {
        other = any_other_member(s, objects);
    }
    const char *inside = counted(s, objects, &members, other, counts);
    return *inside && style->has_braces ? notation_bracketed(s, &values->notation, "{}", inside)
                                        : inside;
}
