#include "schemas.h"

#include "checker.h"
#include "decimals.h"
#include "nodes.h"

enum { MOST_CHARACTERS = 1 << 18, MOST_DEPTH = 48 };
// llguidance recurses for each key of an object. Far past this many, it overflows the stack.
enum { MOST_PARTS_IN_LARK = 2000 };
// llguidance reads a schema's numbers as floats, which hold no greater integer exactly.
#define LARGEST_EXACT "9007199254740992"

void check_size(scope *s, const char *text, const char *name) {
    if (character_count(text) > MOST_CHARACTERS) {
        refuse(s, "%s is over the limit of %s characters.", name, with_commas(s, MOST_CHARACTERS));
    }
}

// The way from a schema to one of its values. It is spelled only for a refusal.
struct way {
    const struct way *outer;
    const json *container;
    size_t position;
};

static const char *place_of(scope *s, const char *name, const struct way *way) {
    if (!way) {
        return name;
    }
    const char *step = json_is(way->container, JSON_OBJECT)
                           ? json_key(way->container, way->position)
                           : format(s, "%zu", way->position);
    return shortened(s, format(s, "%s/%s", place_of(s, name, way->outer), step), 300);
}

static void check_values(scope *s, const json *value, const char *name, const struct way *way,
                         int levels_left) {
    if (json_is(value, JSON_NUMBER) && !is_decimal(value->text)) {
        refuse(s, "%s has more than %s digits before or after its point.", place_of(s, name, way),
               with_commas(s, MOST_DECIMAL_DIGITS));
    }
    if (!value->text && !levels_left) {
        refuse(s, "%s is nested more than %d deep.", place_of(s, name, way), MOST_DEPTH);
    }
    FOR_EACH(inner, value) {
        check_values(s, inner, name, &(struct way){way, value, inner_at}, levels_left - 1);
    }
}

const json *plain_schema(scope *s, const json *given, const char *name) {
    if (!json_is(given, JSON_OBJECT)) {
        refuse(s, "%s must be a JSON schema as a dictionary, or a pydantic class.", name);
    }
    check_values(s, given, name, NULL, MOST_DEPTH);
    check_size(s, json_write_spaced(s, given), name);
    return given;
}

static void check_exact(scope *s, const json *value, const char *name, const char *place) {
    if (json_is(value, JSON_NUMBER)) {
        struct decimal size = decimal_of(s, value->text + (*value->text == '-'));
        if (compare_decimals(size, decimal_of(s, LARGEST_EXACT)) > 0) {
            refuse_schema(s, name, place,
                          format(s, "%s is above 2^53, so use `json_schema=`", value->text));
        }
    }
    FOR_EACH(inner, value) {
        check_exact(s, inner, name, place);
    }
}

static size_t key_count(const struct node *node) {
    size_t count = inner_keys(node, PROPERTIES).count;
    FOR_EACH(key, json_get(node->keywords, "required")) {
        count += !inner_named(node, PROPERTIES, key->text);
    }
    return count;
}

void check_lark_schema(scope *s, const json *schema, const char *name) {
    if (json_is(schema, JSON_BOOL)) {
        return;
    }
    node_list nodes = read_schema(s, plain_schema(s, schema, name), name);
    size_t parts = nodes.count;
    for (size_t n = 0; n < nodes.count; n++) {
        const struct node *node = nodes.items[n];
        parts += key_count(node);
        check_exact(s, node->keywords, name, node->place);
        node_list all = inner_nodes(node, ALL_OF);
        if (all.count) { // A `const` is the last of them.
            check_exact(s, json_get(all.items[all.count - 1]->keywords, "enum"), name, node->place);
        }
    }
    if (parts > MOST_PARTS_IN_LARK) {
        refuse(s, "%s has more than %s keys and schemas.", name,
               with_commas(s, MOST_PARTS_IN_LARK));
    }
    check_patterns(s, nodes, name);
}
