#include "gbnf.h"

#include "grammar.h"
#include "lark.h"
#include "lark_limits.h"

// Finding what may follow each terminal takes more than linear time, so larger grammars go without.
enum { MOST_ITEMS = 2000, MOST_PASSES = 30, MOST_QUESTION_BYTES = 1 << 22 };

// Goes through the items of all of a rule's choices.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_ITEM(item, rule)                                                                  \
    for (size_t choice = 0; choice < (rule).count; choice++)                                       \
        for (struct gbnf_item *item = (rule).items[choice].items,                                  \
                              *end = item ? item + (rule).items[choice].count : NULL;              \
             item != end; item++)
// NOLINTEND(bugprone-macro-parentheses)

// Says for each rule whether it leads to no recursion.
static bool *regular_rules(scope *s, const gbnf_rules *rules) {
    id_list *users = NEW_ARRAY(s, id_list, rules->count);
    size_t *open_uses = NEW_ARRAY(s, size_t, rules->count);
    id_list found = {0};
    for (size_t rule = 0; rule < rules->count; rule++) {
        FOR_EACH_ITEM(item, rules->items[rule]) {
            if (!item->characters) {
                PUSH(s, &users[item->rule], (int32_t)rule);
                open_uses[rule]++;
            }
        }
        if (!open_uses[rule]) {
            PUSH(s, &found, (int32_t)rule);
        }
    }
    bool *is_regular = NEW_ARRAY(s, bool, rules->count);
    while (found.count) {
        int32_t rule = found.items[--found.count];
        is_regular[rule] = true;
        for (size_t n = 0; n < users[rule].count; n++) {
            if (!--open_uses[users[rule].items[n]]) {
                PUSH(s, &found, users[rule].items[n]);
            }
        }
    }
    return is_regular;
}

// `letter` is R for terminals, and r for rules.
static const char *spelled(scope *s, gbnf_sequence items, char letter) {
    builder text = {0};
    for (size_t n = 0; n < items.count; n++) {
        struct gbnf_item item = items.items[n];
        append(s, &text, n ? " " : "");
        append(s, &text, item.characters ? item.characters : format(s, "%c%zu", letter, item.rule));
        append(s, &text, comes_once(item) ? "" : times(s, item.least, item.most));
    }
    return items.count ? built(&text) : "\"\"";
}

static void define(scope *s, builder *lark, const gbnf_rules *rules, size_t rule, char letter) {
    string_list choices = {0};
    for (size_t n = 0; n < rules->items[rule].count; n++) {
        PUSH(s, &choices, spelled(s, rules->items[rule].items[n], letter));
    }
    append_format(s, lark, "\n%c%zu: %s", letter, rule, either(s, &choices));
}

// Classes of characters, each as the bit at its position in an index of them.
struct classes {
    uint64_t words[MOST_ITEMS / 64 + 1];
    // Among the first characters of something, this says that it may match nothing.
    bool has_nothing;
};

// What each rule may begin with, and what may come after it.
struct neighbours {
    struct index classes;
    struct classes *first, *following;
    bool has_grown;
};

// Says whether there was anything new to add.
static bool add_classes(struct classes *to, const struct classes *more) {
    bool has_grown = false;
    for (size_t n = 0; n < COUNT_OF(to->words); n++) {
        has_grown |= (more->words[n] & ~to->words[n]) != 0;
        to->words[n] |= more->words[n];
    }
    return has_grown;
}

static struct classes first_of(scope *s, struct neighbours *known, struct gbnf_item item) {
    if (!item.characters) {
        return known->first[item.rule];
    }
    size_t position = position_in(&known->classes, item.characters);
    if (position == known->classes.keys.count) {
        add_to_index(s, &known->classes, item.characters);
    }
    struct classes one = {0};
    one.words[position / 64] = (uint64_t)1 << position % 64;
    return one;
}

// Notes what one of a rule's choices shows.
static void note_neighbours(scope *s, struct neighbours *known, size_t rule, gbnf_sequence items) {
    struct classes next = {.has_nothing = true};
    for (size_t n = items.count; n-- > 0;) {
        struct gbnf_item item = items.items[n];
        struct classes own = first_of(s, known, item);
        if (!item.characters) {
            struct classes *following = &known->following[item.rule];
            known->has_grown |= add_classes(following, &next);
            known->has_grown |= next.has_nothing && add_classes(following, &known->following[rule]);
            known->has_grown |= item.most != 1 && add_classes(following, &own);
        }
        if (own.has_nothing || !item.least) {
            add_classes(&next, &own);
        } else {
            next = own;
        }
    }
    struct classes *first = &known->first[rule];
    known->has_grown |= add_classes(first, &next) || (next.has_nothing && !first->has_nothing);
    first->has_nothing |= next.has_nothing;
}

// The result has still grown if it has not settled.
static struct neighbours neighbours_in(scope *s, const gbnf_rules *rules) {
    struct neighbours known = {.first = NEW_ARRAY(s, struct classes, rules->count),
                               .following = NEW_ARRAY(s, struct classes, rules->count),
                               .has_grown = true};
    for (size_t pass = 0; known.has_grown && pass < MOST_PASSES; pass++) {
        known.has_grown = false;
        for (size_t rule = 0; rule < rules->count; rule++) {
            for (size_t n = 0; n < rules->items[rule].count; n++) {
                note_neighbours(s, &known, rule, rules->items[rule].items[n]);
            }
        }
    }
    return known;
}

static const char *any_following(scope *s, const struct neighbours *known, size_t rule) {
    string_list classes = {0};
    for (size_t n = 0; n < known->classes.keys.count; n++) {
        if (known->following[rule].words[n / 64] >> n % 64 & 1) {
            PUSH(s, &classes, known->classes.keys.items[n]);
        }
    }
    return joined(s, &classes, " | ");
}

// Says that no terminal goes on like another one and what may follow that. The terminals that the
// lexer sees are the rules from `first_lexed` on.
static bool hides_nothing(scope *s, const struct vocabulary *vocabulary, const gbnf_rules *rules,
                          size_t first_lexed, const char *definitions) {
    struct neighbours known = neighbours_in(s, rules);
    builder hidden = {0};
    string_list names = {0};
    for (size_t rule = first_lexed; rule < rules->count; rule++) {
        if (known.has_grown || hidden.count > MOST_QUESTION_BYTES) {
            return false;
        }
        const char *following = any_following(s, &known, rule);
        if (*following) {
            append_format(s, &hidden, "%s(R%zu & /(?s:.+)/) (%s) " ANY_TEXT,
                          hidden.count ? " | " : "", rule, following);
        }
        PUSH(s, &names, format(s, "R%zu", rule));
    }
    const char *both = format(s, "(%s) & (%s)", built(&hidden), either(s, &names));
    return !hidden.count || matches_nothing(s, vocabulary, both, definitions);
}

// Returns the grammar with one terminal for each item that leads to no recursion, or NULL if those
// might hide a text. The rules are changed.
static const char *lexed(scope *s, const struct vocabulary *vocabulary, gbnf_rules *rules,
                         const bool *is_regular, builder *terminals) {
    size_t first_lexed = rules->count;
    builder lark = {0};
    append(s, &lark, "start: r0");
    for (size_t rule = 0; rule < first_lexed; rule++) {
        if (is_regular[rule]) {
            continue;
        }
        FOR_EACH_ITEM(item, rules->items[rule]) {
            if (item->characters || is_regular[item->rule]) {
                *item = add_gbnf_sequence(s, rules, item, 1);
                define(s, terminals, rules, item->rule, 'R');
                append_format(s, &lark, "\nr%zu: R%zu", item->rule, item->rule);
            }
        }
        define(s, &lark, rules, rule, 'r');
    }
    append(s, &lark, built(terminals));
    check_limits(s, built(&lark), "`grammar=`", false);
    return hides_nothing(s, vocabulary, rules, first_lexed, built(terminals)) ? built(&lark) : NULL;
}

const char *lark_of_gbnf(scope *s, const struct vocabulary *vocabulary, const char *text) {
    gbnf_rules rules = read_gbnf(s, text);
    const bool *is_regular = regular_rules(s, &rules);
    builder terminals = {0};
    builder plain = {0};
    size_t item_count = 0;
    for (size_t rule = 0; rule < rules.count; rule++) {
        if (is_regular[rule]) {
            define(s, &terminals, &rules, rule, 'R');
        }
        define(s, &plain, &rules, rule, 'r');
        for (size_t n = 0; n < rules.items[rule].count; n++) {
            item_count += rules.items[rule].items[n].count + 1;
        }
    }
    if (is_regular[0]) {
        return format(s, "start: R0%s", built(&terminals));
    }
    const char *lark =
        item_count <= MOST_ITEMS ? lexed(s, vocabulary, &rules, is_regular, &terminals) : NULL;
    return lark ? lark : format(s, "start: r0%s", built(&plain));
}
