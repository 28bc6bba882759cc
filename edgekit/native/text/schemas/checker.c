#include "checker.h"

#include "excerpts.h"
#include "patterns.h"
#include "text/grammars/sizes.h"
#include "text/questions.h"

// The library holds all patterns of a schema at once.
enum { MOST_PATTERNS_KB = 100 << 10 };

// Returns NULL until the answer is there.
static const json *validated(scope *s, const json *schema, const json *value) {
    return ask_later(s, JSON_OBJECT_OF(s, {"ask", json_string(s, "validate")}, {"schema", schema},
                                       {"value", value}));
}

struct pattern_check {
    const char *name;
    struct index seen;
    double size_kb;
};

static void check_pattern(scope *s, struct pattern_check *check, const char *pattern,
                          const char *place) {
    if (!pattern || position_in(&check->seen, pattern) < check->seen.keys.count) {
        return;
    }
    add_to_index(s, &check->seen, pattern);
    const char *fault = fault_in_regex_size(s, pattern);
    if (*fault) {
        refuse_schema(s, check->name, place, format(s, "its pattern is too large: %s", fault));
    }
    check->size_kb += compiled_size_kb(s, pattern);
    if (check->size_kb > MOST_PATTERNS_KB) {
        refuse_schema(s, check->name, place, "its patterns are too large, so lower their counts");
    }
    const json *schema = JSON_OBJECT_OF(s, {"pattern", pattern_for_checker(s, pattern)});
    if (json_get(validated(s, schema, json_null(s)), "error")) {
        refuse_schema(s, check->name, place,
                      format(s, "its pattern is not valid, or is too large: %s", pattern));
    }
}

void check_patterns(scope *s, node_list nodes, const char *name) {
    struct pattern_check check = {.name = name};
    for (size_t at = 0; at < nodes.count; at++) {
        const struct node *node = nodes.items[at];
        check_pattern(s, &check, json_text(json_get(node->keywords, "pattern")), node->place);
        string_list patterns = inner_keys(node, PATTERN_PROPERTIES);
        for (size_t n = 0; n < patterns.count; n++) {
            check_pattern(s, &check, patterns.items[n], node->place);
        }
    }
    settle(s);
}

const struct checker *new_checker(scope *s, const json *schema, const char *name) {
    node_list nodes = read_schema(s, schema, name);
    check_patterns(s, nodes, name);
    struct checker *checker = NEW(s, struct checker);
    *checker = (struct checker){nodes.items[0], copied(s, name)};
    return checker;
}

struct verdict {
    // What the library found. Until its answer is there, that is nothing.
    const json *errors;
    // Why the check was given up, or NULL.
    const char *fault;
};

// Under `not`, or for a key, the library takes a search that it gives up for one that finds
// nothing. So each such search is also made alone.
static const char *fault_in_searches(scope *s, struct excerpt excerpt) {
    if (!json_count(excerpt.searches)) {
        return NULL;
    }
    const json *schema = JSON_OBJECT_OF(s, {"prefixItems", excerpt.searches});
    FOR_EACH(error, json_get(validated(s, schema, excerpt.texts), "errors")) {
        // The message of a search that has ended begins with the text, in quotes.
        if (!starts_with(json_get(error, "message")->text, "\"")) {
            return "a pattern could not be checked, as its search takes too many steps";
        }
    }
    return NULL;
}

static struct verdict verdict_on(scope *s, const struct node *node, const json *value,
                                 size_t *steps) {
    struct excerpt excerpt = excerpt_for(s, node, value, steps);
    if (!excerpt.schema) {
        return (struct verdict){.fault = excerpt.fault};
    }
    const char *fault = fault_in_searches(s, excerpt);
    const json *answer = validated(s, excerpt.schema, value);
    if (json_get(answer, "error")) {
        fault = format(s, "it could not be checked: %s", json_text(json_get(answer, "error")));
    }
    return (struct verdict){fault ? NULL : json_get(answer, "errors"), fault};
}

static struct verdict final_verdict(scope *s, const struct checker *checker, const json *value) {
    struct verdict verdict = verdict_on(s, checker->root, value, &(size_t){0});
    settle(s);
    return verdict;
}

const char *fault_of_value(scope *s, const struct checker *checker, const json *value) {
    struct verdict verdict = final_verdict(s, checker, value);
    const json *error = json_at(verdict.errors, 0);
    if (!error) {
        return verdict.fault ? copied(s, verdict.fault) : "";
    }
    builder path = {0};
    FOR_EACH(step, json_get(error, "path")) {
        append_format(s, &path, json_text(step) ? ".%s" : "[%s]", step->text);
    }
    const char *message = with_names_of_formats(s, json_text(json_get(error, "message")));
    return format(s, "$%s: %s", shortened(s, built(&path), 80), shortened(s, message, 200));
}

struct reading {
    const char *text;
    const json *value;
};

static void read_strictly(scope *s, void *context) {
    struct reading *reading = context;
    reading->value = json_read(s, reading->text, strlen(reading->text),
                               (struct json_rules){.name = "it", .is_strict = true});
}

const char *fault_of_json(scope *s, const struct checker *checker, const char *text) {
    struct reading reading = {.text = text};
    struct fault fault = attempt(s, read_strictly, &reading);
    if (fault.code) {
        return first_bytes(s, fault.message, strlen(fault.message) - ends_with(fault.message, "."));
    }
    return fault_of_value(s, checker, reading.value);
}

// Notes the key or the position at which each error's path starts.
static void note_starts(scope *s, const json *errors, struct index *starts) {
    FOR_EACH(error, errors) {
        const json *start = json_at(json_get(error, "path"), 0);
        if (start && position_in(starts, start->text) == starts->keys.count) {
            add_to_index(s, starts, copied(s, start->text));
        }
        note_starts(s, json_get(error, "inner"), starts);
    }
}

struct index faulty_keys(scope *s, const struct checker *checker, const json *object) {
    struct index keys = {0};
    note_starts(s, final_verdict(s, checker, object).errors, &keys);
    return keys;
}

json *fitting_values(scope *s, const struct checker *checker, const struct node *node,
                     const json *values, size_t *steps) {
    if (allows_anything(node) || !values->count) {
        return json_copy(s, values, NULL);
    }
    struct node *list = new_node(s, NULL, node->place);
    add_inner(s, list, ITEMS, NULL, node);
    struct verdict verdict = verdict_on(s, list, values, steps);
    if (verdict.fault) {
        settle(s);
        refuse_schema(s, checker->name, node->place, verdict.fault);
    }
    struct index faulty = {0};
    note_starts(s, verdict.errors, &faulty);
    json *fitting = json_array(s);
    FOR_EACH(value, values) {
        if (position_in(&faulty, format(s, "%zu", value_at)) == faulty.keys.count) {
            json_push(s, fitting, value);
        }
    }
    return fitting;
}
