// Reading the outline of a grammar in Lark: its rules, what each uses, and its JSON schemas.
#pragma once

#include "base/json.h"
#include "sizes.h"

// One thing in a rule's body.
struct lark_part {
    enum { PART_TEXT, PART_COUNT, PART_MARK, PART_RULE, PART_BLOCK } kind;
    union {
        // Of a text, a token, a regular expression or a schema.
        struct size size;
        double least;
        char mark;
        // The rule that is used, or the start of a %lark block.
        struct {
            struct lark_rule *rule;
            // The number of brackets around the use.
            size_t brackets;
        };
    };
};

// A rule that is used but not defined has an empty body.
struct lark_rule {
    bool is_terminal;
    LIST(struct lark_part) body;
    // NULL, or the first limit that a regular expression in the body is past.
    const char *regex_fault;

    // These are for whoever walks the rules.
    bool is_entered;
    size_t height;
    struct size size, most;
};

typedef LIST(struct lark_rule *) lark_rule_list;

struct lark_outline {
    // The rules that the library begins with, in its order.
    lark_rule_list roots;
    // An array of what follows each %json.
    json *schemas;
};

// Any text has an outline, found in linear time. llguidance names the faults of syntax.
struct lark_outline read_lark_outline(scope *s, const char *lark);
