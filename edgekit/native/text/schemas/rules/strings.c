// The strings that one case allows.
#include "kinds.h"
#include "text/grammars/lark.h"
#include "text/schemas/patterns.h"

const char *searching(scope *s, struct values *values, const char *pattern,
                      const node_list *nodes) {
    const char *found = table_get(&values->searches, pattern);
    // The library takes an anchor only at the very start or end.
    for (int anchors = 0; !found && anchors < 4; anchors++) {
        spend(s, values, TRIAL_STEPS / 4, nodes);
        const char *terminal = lark_regex(s, format(s, "%s(?:%s)%s", anchors & 1 ? "" : "(?s:.*)",
                                                    pattern, anchors & 2 ? "" : "(?s:.*)"));
        const char *lark = format(s, "start: %s", terminal);
        found = *fault_of_lark(s, values->grammar->vocabulary, lark) ? NULL : terminal;
    }
    found = found ? found : "";
    table_set(s, &values->searches, pattern, (void *)found);
    return found;
}

static void add_pattern(scope *s, struct values *values, struct string_set *strings,
                        const char *pattern, const node_list *nodes) {
    const char *search = searching(s, values, pattern, nodes);
    if (*search) {
        PUSH(s, &strings->patterns, pattern);
        PUSH(s, &strings->searches, search);
    } else {
        cannot_force(s, values, place_of_case(nodes),
                     "its pattern has look-around, a back-reference or a word's border");
    }
}

static const char *fault_on_trial(scope *s, const struct values *values,
                                  const struct string_set *strings) {
    struct grammar *trial = new_grammar(s, values->grammar->vocabulary);
    const char *start = strings_in_json(s, strings, trial, false);
    return fault_of_lark(s, trial->vocabulary, grammar_lark(s, trial, start));
}

void add_strings(scope *s, struct values *values, struct choices *choices, const node_list *nodes) {
    struct counts lengths = counts_of(s, nodes, "Length");
    const struct string_set of_length = {.least = lengths.least, .most = lengths.most};
    struct string_set strings = of_length;
    FOR_EACH(pattern, all_values(s, nodes, "pattern")) {
        spend(s, values, 1, nodes);
        add_pattern(s, values, &strings, portable_pattern(s, pattern->text, FORCED_IN_SCHEMA),
                    nodes);
    }
    FOR_EACH(name, all_values(s, nodes, "format")) {
        if (pattern_of_format(name->text)) {
            add_pattern(s, values, &strings, pattern_of_format(name->text), nodes);
        } else {
            cannot_force(s, values, place_of_case(nodes),
                         format(s, "the format %s is not known", name->text));
        }
    }
    if (is_impossible(lengths)) {
        return;
    }
    spend(s, values, strings.patterns.count ? TRIAL_STEPS : 0, nodes);
    const char *fault = strings.patterns.count ? fault_on_trial(s, values, &strings) : "";
    if (strstr(fault, "Unsatisfiable")) {
        return;
    }
    if (*fault) {
        cannot_force(s, values, place_of_case(nodes), fault);
    }
    PUSH(s, &choices->strings, *fault ? of_length : strings);
}
