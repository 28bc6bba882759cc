#include "members.h"

struct member_rule repeated_member(scope *s, struct member_rule member, int64_t least,
                                   int64_t most) {
    const char *count = times(s, MAX(least - 1, 0), most == NO_MOST ? NO_MOST : most - 1);
    // Lark has no count of none.
    const char *more = most == 1 ? "" : format(s, "(%s)%s", member.later, count);
    return (struct member_rule){format(s, "(%s) %s", member.first, more),
                                format(s, "(%s) %s", member.later, more), least > 0};
}

static size_t required_among(const struct member_rule *members, size_t count) {
    size_t required = 0;
    for (size_t n = 0; n < count; n++) {
        required += members[n].is_required;
    }
    return required;
}

size_t required_count(const member_list *members) {
    return required_among(members->items, members->count);
}

// Matches at least one member. Halving keeps the rules shallow, however many there are.
static const char *some_of(scope *s, struct grammar *grammar, const struct member_rule *members,
                           size_t count) {
    if (count == 1) {
        return grammar_rule(s, grammar, members->first);
    }
    size_t half = count / 2;
    builder rest = {0};
    for (size_t n = half; n < count; n++) {
        append_format(s, &rest, " %s%s", grammar_rule(s, grammar, members[n].later),
                      members[n].is_required ? "" : "?");
    }
    const char *from_left = format(s, "%s%s", some_of(s, grammar, members, half), built(&rest));
    const char *from_right =
        required_among(members, half) ? NULL : some_of(s, grammar, members + half, count - half);
    return grammar_rule(s, grammar, EITHER(s, from_left, from_right));
}

const char *members_in_order(scope *s, struct grammar *grammar, const member_list *members) {
    if (!members->count) {
        return "\"\"";
    }
    const char *some = some_of(s, grammar, members->items, members->count);
    return required_count(members) ? some : format(s, "(%s)?", some);
}

static member_list required_first(scope *s, const member_list *members) {
    member_list sorted = {0};
    member_list optional = {0};
    for (size_t n = 0; n < members->count; n++) {
        member_list *list = members->items[n].is_required ? &sorted : &optional;
        PUSH(s, list, members->items[n]);
    }
    PUSH_ALL(s, &sorted, optional.items, optional.count);
    return sorted;
}

// The rule for the rest of an object has a parameter, with a bit for each member that has come.
const char *members_in_any_order(scope *s, struct grammar *grammar, const member_list *members,
                                 struct member_rule other, int64_t least, int64_t most) {
    member_list sorted = required_first(s, members);
    int required = (int)required_count(members);
    const char *rest = grammar_new_name(s, grammar, "rule");
    const char *is_enough = format(s, "bit_count_ge(_, %d)", (int)least);
    is_enough = required ? format(s, "and(%s, is_ones([0:%d]))", is_enough, required) : is_enough;
    string_list firsts = {0};
    string_list laters = {0};
    PUSH(s, &firsts, least || required ? NULL : "\"\"");
    PUSH(s, &laters, format(s, "\"\" %%if %s", is_enough));
    for (int bit = 0; bit < (most == required ? required : (int)sorted.count); bit++) {
        struct member_rule member = sorted.items[bit];
        const char *may_come = format(s, "bit_clear(%d)", bit);
        if (most != NO_MOST && !member.is_required) {
            may_come = format(s, "and(%s, bit_count_lt([%d:%zu], %d))", may_come, required,
                              sorted.count, (int)MIN(most - required, MOST_IN_ANY_ORDER));
        }
        const char *first = grammar_rule(s, grammar, member.first);
        const char *later = grammar_rule(s, grammar, member.later);
        PUSH(s, &firsts, format(s, "%s %s::0x%llx", first, rest, 1ULL << bit));
        PUSH(s, &laters, format(s, "%s %s::set_bit(%d) %%if %s", later, rest, bit, may_come));
    }
    if (other.first) {
        PUSH(s, &firsts, format(s, "%s %s::0x0", grammar_rule(s, grammar, other.first), rest));
        PUSH(s, &laters, format(s, "%s %s::_", grammar_rule(s, grammar, other.later), rest));
    }
    grammar_define(s, grammar, format(s, "%s::_", rest), either(s, &laters));
    return grammar_rule(s, grammar, either(s, &firsts));
}
