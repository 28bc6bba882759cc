#include "cases.h"

#include "text/questions.h"

// Choices multiply, so a short schema can have endless cases.
enum { MOST_STEPS = 200000, MOST_CHARACTERS = 8 << 20, MOST_BYTES = 128 << 20 };
// No reply has more characters, items or keys than this, so a greater maximum says nothing.
enum { ENDLESS = 1 << 24 };

// A refusal waits for the open answers, as a guess at one of them may have led to it.
void spend(scope *s, struct values *values, size_t steps, const node_list *nodes) {
    values->steps += steps;
    if (values->steps > MOST_STEPS || values->grammar->characters > MOST_CHARACTERS ||
        s->arena->size_bytes - values->grammar->start_bytes > MOST_BYTES) {
        settle(s);
        refuse_schema(s, values->checker->name, place_of_case(nodes),
                      "it has too many cases, so simplify it");
    }
}

void cannot_force(scope *s, const struct values *values, const char *place, const char *cause) {
    if (values->is_strict) {
        settle(s);
        refuse_schema(s, values->checker->name, place, cause);
    }
}

// A choice that has yet to be made, on a stack that several ways share.
struct choice {
    const struct node **nodes;
    size_t count;
    const struct choice *later;
};

static const struct choice *stacked(scope *s, struct choice choice) {
    struct choice *top = NEW(s, struct choice);
    *top = choice;
    return top;
}

static const struct choice *with_each(scope *s, node_list all, const struct choice *later) {
    for (size_t n = all.count; n--;) {
        later = stacked(s, (struct choice){all.items + n, 1, later});
    }
    return later;
}

static const struct choice *with_choices_in(scope *s, const struct node *node,
                                            const struct choice *later) {
    for (enum applicator each = ONE_OF; each >= ANY_OF; each--) {
        node_list any = inner_nodes(node, each);
        later =
            node->inner[each] ? stacked(s, (struct choice){any.items, any.count, later}) : later;
    }
    return with_each(s, inner_nodes(node, ALL_OF), later);
}

// The nodes of the present way.
struct taken {
    node_list nodes;
    // By a node's identity, the place in `nodes` that it last had.
    struct table positions;
};

// Returns false if the node has been taken already.
static bool take(scope *s, struct taken *taken, const struct node *node) {
    const char *identity = identity_of(s, node);
    size_t *position = table_get(&taken->positions, identity);
    if (position && *position < taken->nodes.count && taken->nodes.items[*position] == node) {
        return false;
    }
    position = position ? position : NEW(s, size_t);
    *position = taken->nodes.count;
    table_set(s, &taken->positions, identity, position);
    PUSH(s, &taken->nodes, node);
    return true;
}

static node_list copy_of(scope *s, const node_list *nodes) {
    node_list copy = {0};
    for (size_t n = 0; n < nodes->count; n++) {
        add_node(s, &copy, nodes->items[n]);
    }
    return copy;
}

// A way to go back to: how many nodes it had taken, and the choices that it had left.
struct way {
    size_t taken_count;
    const struct choice *choices;
};

case_list cases_of(scope *s, struct values *values, const node_list *nodes) {
    case_list cases = {0};
    struct taken taken = {0};
    LIST(struct way) ways = {0};
    PUSH(s, &ways, (struct way){0, with_each(s, *nodes, NULL)});
    while (ways.count) {
        struct way way = ways.items[--ways.count];
        taken.nodes.count = way.taken_count;
        const struct choice *next = way.choices;
        while (next && next->count) {
            if (next->count > 1) {
                struct choice others = {next->nodes + 1, next->count - 1, next->later};
                PUSH(s, &ways, (struct way){taken.nodes.count, stacked(s, others)});
            }
            const struct node *node = next->nodes[0];
            next = take(s, &taken, node) ? with_choices_in(s, node, next->later) : next->later;
        }
        spend(s, values, 1 + taken.nodes.count, &taken.nodes);
        if (!next) { // Else the way has met an empty choice, which allows nothing.
            PUSH(s, &cases, copy_of(s, &taken.nodes));
        }
    }
    return cases;
}

node_list case_of_exactly(scope *s, const json *value, const char *place) {
    bool is_list = json_is(value, JSON_ARRAY);
    const json *count = json_integer(s, (int64_t)value->count);
    const json *keywords =
        is_list ? JSON_OBJECT_OF(s, {"minItems", count}, {"maxItems", count})
                : JSON_OBJECT_OF(s, {"required", json_of_strings(s, &value->index->keys)},
                                 {"maxProperties", count});
    struct node *node = new_node(s, keywords, place);
    FOR_EACH(inner, value) {
        add_inner(s, node, is_list ? PREFIX_ITEMS : PROPERTIES,
                  is_list ? NULL : json_key(value, inner_at), constant_node(s, inner, place));
    }
    node_list nodes = {0};
    PUSH(s, &nodes, node);
    return nodes;
}

const char *place_of_case(const node_list *nodes) {
    return nodes->count ? nodes->items[nodes->count - 1]->place : "#";
}

json *all_values(scope *s, const node_list *nodes, const char *keyword) {
    json *all = json_array(s);
    for (size_t n = 0; n < nodes->count; n++) {
        json_push(s, all, json_get(nodes->items[n]->keywords, keyword));
    }
    return all;
}

node_list all_inner(scope *s, const node_list *nodes, enum applicator applicator) {
    node_list all = {0};
    for (size_t n = 0; n < nodes->count; n++) {
        node_list own = inner_nodes(nodes->items[n], applicator);
        PUSH_ALL(s, &all, own.items, own.count);
    }
    return all;
}

bool allows_kind(const node_list *nodes, const char *kind) {
    for (size_t n = 0; n < nodes->count; n++) {
        const json *types = json_get(nodes->items[n]->keywords, "type");
        bool is_allowed = !types;
        FOR_EACH(type, types) {
            is_allowed |=
                equal(type->text, kind) || (equal(type->text, "number") && equal(kind, "integer"));
        }
        if (!is_allowed) {
            return false;
        }
    }
    return true;
}

// Returns a node with all that a case says, apart from one `enum`.
static const struct node *rest_of(scope *s, const node_list *nodes, const json *listed) {
    struct node *rest = new_node(s, NULL, place_of_case(nodes));
    for (size_t n = 0; n < nodes->count; n++) {
        struct node *own = NEW(s, struct node);
        *own = *nodes->items[n];
        own->inner[ALL_OF] = own->inner[ANY_OF] = own->inner[ONE_OF] = NULL;
        if (json_get(own->keywords, "enum") == listed) {
            own->keywords = json_copy(s, own->keywords, "enum");
        }
        if (!allows_anything(own)) {
            add_inner(s, rest, ALL_OF, NULL, own);
        }
    }
    return rest;
}

const json *listed_values(scope *s, struct values *values, const node_list *nodes) {
    const json *shortest = NULL;
    FOR_EACH(listed, all_values(s, nodes, "enum")) {
        shortest = shortest && shortest->count <= listed->count ? shortest : listed;
    }
    if (!shortest) {
        return NULL;
    }
    spend(s, values, shortest->count, nodes);
    return fitting_values(s, values->checker, rest_of(s, nodes, shortest), shortest,
                          &values->checking_steps);
}

struct counts counts_of(scope *s, const node_list *nodes, const char *of) {
    double least = 0;
    double most = ENDLESS;
    FOR_EACH(count, all_values(s, nodes, format(s, "min%s", of))) {
        least = MAX(least, json_double(count, 0));
    }
    FOR_EACH(count, all_values(s, nodes, format(s, "max%s", of))) {
        most = MIN(most, json_double(count, 0));
    }
    return (struct counts){(int64_t)MIN(least, ENDLESS + 1),
                           most < ENDLESS ? (int64_t)most : NO_MOST};
}

bool is_impossible(struct counts counts) {
    return counts.least > (counts.most == NO_MOST ? ENDLESS : counts.most);
}
