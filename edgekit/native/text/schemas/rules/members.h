// The members of an object as rules: which must come, how many may, and in what order.
#pragma once

#include "text/grammars/grammar.h"

// A rule's parameter has this many bits, with which it remembers the keys that have come.
enum { MOST_IN_ANY_ORDER = 64 };

// A key with its value, as the first of its object and after a separator. One that cannot come has
// zeros.
struct member_rule {
    const char *first, *later;
    bool is_required;
};

typedef LIST(struct member_rule) member_list;

size_t required_count(const member_list *members);
// Returns a run of such members as one. `most` is not 0.
struct member_rule repeated_member(scope *s, struct member_rule member, int64_t least,
                                   int64_t most);
// Matches the required members and any of the others, in the order given.
const char *members_in_order(scope *s, struct grammar *grammar, const member_list *members);
// Matches from `least` to `most` of the members, each once, and any number of `other`.
const char *members_in_any_order(scope *s, struct grammar *grammar, const member_list *members,
                                 struct member_rule other, int64_t least, int64_t most);
