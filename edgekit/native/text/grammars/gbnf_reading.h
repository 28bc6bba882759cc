// Reading llama.cpp's GBNF into rules. Each group and each text in quotes becomes a rule.
#pragma once

#include "base/table.h"

// One character or a rule, which comes a number of times.
struct gbnf_item {
    // Lark's expression for the characters that it may be, or NULL if it is a rule.
    const char *characters;
    size_t rule;
    // `most` may be NO_MOST.
    int64_t least, most;
};

typedef LIST(struct gbnf_item) gbnf_sequence;
// A rule is its choices.
typedef LIST(gbnf_sequence) gbnf_rule;
// The rules by their numbers. The root is rule 0.
typedef LIST(gbnf_rule) gbnf_rules;

static inline bool comes_once(struct gbnf_item item) {
    return item.least == 1 && item.most == 1;
}

// Says whether any line begins like a rule in GBNF.
bool is_gbnf(const char *text);
gbnf_rules read_gbnf(scope *s, const char *text);
// Adds a rule that is one sequence, and returns an item that stands for it.
struct gbnf_item add_gbnf_sequence(scope *s, gbnf_rules *rules, const struct gbnf_item *items,
                                   size_t count);
