#include "lark_limits.h"

#include "lark_reading.h"
#include "text/schemas/schemas.h"

enum {
    // llguidance recurses for each rule and bracket that it enters. Far past this many, it
    // overflows the stack and ends the process.
    MOST_LEVELS = 1000,
    // The sizes of recursive rules settle in a few passes. This bounds the work on any others.
    MOST_PASSES = 30,
};

// A rule that is being entered, and how far that has come.
struct visit {
    struct lark_rule *rule;
    size_t depth, next_part;
};

static size_t height_of(const struct lark_rule *rule) {
    size_t height = 0;
    for (size_t n = 0; n < rule->body.count; n++) {
        const struct lark_part *part = &rule->body.items[n];
        if (part->kind == PART_RULE) {
            height = MAX(height, part->rule->height + part->brackets + 1);
        }
    }
    return height;
}

// Adds a rule after those that it uses. Refuses one that leads too deep, in linear time.
static void add_innermost_first(scope *s, struct lark_rule *root, const char *name,
                                lark_rule_list *rules) {
    LIST(struct visit) path = {0};
    root->is_entered = true;
    PUSH(s, &path, (struct visit){.rule = root});
    while (path.count) {
        struct visit *visit = &path.items[path.count - 1];
        if (visit->next_part == visit->rule->body.count) {
            visit->rule->height = height_of(visit->rule);
            PUSH(s, rules, visit->rule);
            path.count--;
            continue;
        }
        const struct lark_part *use = &visit->rule->body.items[visit->next_part++];
        if (use->kind != PART_RULE) {
            continue;
        }
        size_t depth = visit->depth + use->brackets;
        if (depth + use->rule->height >= MOST_LEVELS) {
            refuse(s, "%s is nested more than %s deep through its rules.", name,
                   with_commas(s, MOST_LEVELS));
        }
        if (!use->rule->is_entered) {
            use->rule->is_entered = true;
            PUSH(s, &path, (struct visit){.rule = use->rule, .depth = depth + 1});
        }
    }
}

// Says whether the rule's size has changed.
static bool measure_again(scope *s, struct measure *measure, struct lark_rule *rule) {
    measure->most = (struct size){0};
    for (size_t n = 0; n < rule->body.count; n++) {
        const struct lark_part *part = &rule->body.items[n];
        if (part->kind == PART_COUNT) {
            measure_count(s, measure, part->least);
        } else if (part->kind == PART_MARK) {
            measure_mark(s, measure, part->mark);
        } else {
            measure_piece(s, measure, part->kind == PART_TEXT ? part->size : part->rule->size);
        }
    }
    struct size before = rule->size;
    rule->size = end_measure(s, measure);
    rule->most = measure->most;
    if (!rule->is_terminal) { // The parser takes optional pieces well, unlike the lexer.
        rule->size.optional = rule->most.optional = 0;
    }
    return rule->size.characters != before.characters || rule->size.optional != before.optional;
}

// A rule is endless until a way to end it is found.
static const char *fault_in_sizes(scope *s, const lark_rule_list *rules) {
    for (size_t n = 0; n < rules->count; n++) {
        if (rules->items[n]->regex_fault) {
            return rules->items[n]->regex_fault;
        }
        rules->items[n]->size.characters = __builtin_inf();
    }
    struct measure measure = {0};
    bool has_changed = true;
    for (size_t pass = 0; has_changed && pass < MOST_PASSES; pass++) {
        has_changed = false;
        for (size_t n = 0; n < rules->count; n++) {
            has_changed |= measure_again(s, &measure, rules->items[n]);
        }
    }
    const char *fault = "";
    for (size_t n = 0; !*fault && n < rules->count; n++) {
        fault = fault_in_size(s, rules->items[n]->most);
    }
    return fault;
}

void check_limits(scope *s, const char *lark, const char *name, bool has_users_schemas) {
    struct lark_outline outline = read_lark_outline(s, lark);
    lark_rule_list rules = {0};
    for (size_t n = 0; n < outline.roots.count; n++) {
        add_innermost_first(s, outline.roots.items[n], name, &rules);
    }
    FOR_EACH(schema, has_users_schemas ? outline.schemas : NULL) {
        check_lark_schema(s, schema, format(s, "A schema in %s", name));
    }
    const char *fault = fault_in_sizes(s, &rules);
    if (*fault) {
        refuse(s, "%s cannot be enforced: %s.", name, fault);
    }
}
