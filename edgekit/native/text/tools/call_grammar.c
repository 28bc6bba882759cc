#include "call_grammar.h"

#include "text/schemas/rules/values.h"

enum { MOST_CALLS = 16 };

// The keys that a call may have besides those that its schema lists, where keys have no quotes.
#define OTHER_KEY "[\\w.$@-]+( [\\w.$@-]+)*"

// Returns a terminal's expression for those texts of another that begin with none of these.
static const char *not_beginning(scope *s, const char *terminal, const string_list *starts) {
    return format(s, "(%s) & ~((%s) " ANY_TEXT ")", terminal, either_text(s, starts));
}

// Matches a string that has no quotes, and the markup after it.
static const char *bare_string(scope *s, struct grammar *grammar,
                               const struct argument_pairs *pairs, const struct string_set *strings,
                               bool has_brackets) {
    const char *content = strings_unescaped(s, strings);
    const char *wrapped = NULL;
    string_list hidden = {0};
    // A string that may stop fitting would hide a list or an object that begins like it.
    if (has_brackets && !is_any_string(strings)) {
        PUSH(s, &hidden, "[");
        PUSH(s, &hidden, "{");
    }
    if (pairs->wrap_open) {
        PUSH(s, &hidden, pairs->wrap_open);
        wrapped = format(
            s, "%s %s", grammar_delimited(s, grammar, pairs->wrap_open, content, pairs->wrap_close),
            grammar_literal(s, grammar, pairs->after_value));
    }
    content = hidden.count ? not_beginning(s, content, &hidden) : content;
    return EITHER(s, grammar_delimited(s, grammar, "", content, pairs->after_value), wrapped);
}

static const char *quoted_string(scope *s, struct values *values, const struct tool_format *syntax,
                                 const struct string_set *strings) {
    const char *quote = syntax->pairs->quote;
    struct grammar *grammar = values->grammar;
    if (!quote) {
        return notation_string(s, &values->notation, grammar, strings, "\"'");
    }
    const char *content = strings_unescaped(s, strings);
    if (!has_common_quote(syntax->pairs)) {
        return grammar_delimited(s, grammar, quote, content, quote);
    }
    // The quote may be inside too, wherever the arguments could not go on after it.
    string_list ends = ends_of_quotation(s, syntax);
    content = format(s, "(%s) & %s", content, without(s, &ends));
    const char *own = grammar_around(s, grammar, quote, content, quote);
    const char *other_quote = *quote == '"' ? "'" : "\"";
    return EITHER(s, own, notation_string(s, &values->notation, grammar, strings, other_quote));
}

static void add_choice(scope *s, struct table *by_markup, const char *markup,
                       const char *expression) {
    if (!table_get(by_markup, markup)) {
        table_set(s, by_markup, markup, NEW(s, string_list));
    }
    string_list *choices = table_get(by_markup, markup);
    PUSH(s, choices, expression);
}

// Returns, by each markup that may come before a value, a list of expressions that match such a
// value and what follows it.
static struct table choices_by_markup(scope *s, struct values *values,
                                      const struct tool_format *syntax, const node_list *nodes) {
    const struct argument_pairs *pairs = syntax->pairs;
    struct choices choices = choices_of(s, values, nodes);
    const char *after = grammar_literal(s, values->grammar, pairs->after_value);
    bool has_brackets = false;
    for (size_t n = 0; n < choices.rules.count; n++) {
        has_brackets = has_brackets || IS_AMONG(choices.rules.items[n].kind, "array", "object");
    }
    struct table found = {0};
    for (size_t n = 0; n < choices.strings.count; n++) {
        const struct string_set *strings = &choices.strings.items[n];
        add_choice(s, &found, markup_before(pairs, "string"),
                   equal(pairs->quote, "")
                       ? bare_string(s, values->grammar, pairs, strings, has_brackets)
                       : format(s, "(%s) %s", quoted_string(s, values, syntax, strings), after));
    }
    for (size_t n = 0; n < choices.terminals.count; n++) {
        struct kind_expression each = choices.terminals.items[n];
        add_choice(s, &found, markup_before(pairs, each.kind),
                   grammar_around(s, values->grammar, "", each.expression, pairs->after_value));
    }
    for (size_t n = 0; n < choices.rules.count; n++) {
        struct kind_expression each = choices.rules.items[n];
        add_choice(s, &found, markup_before(pairs, each.kind),
                   format(s, "%s %s", each.expression, after));
    }
    return found;
}

// Matches a key between two pieces of markup. The key is a text, or else a terminal's expression.
static const char *label_of(scope *s, struct grammar *grammar, const char *before, const char *key,
                            bool is_text, const char *after) {
    return is_text ? grammar_literal(s, grammar, format(s, "%s%s%s", before, key, after))
                   : grammar_around(s, grammar, before, key, after);
}

static struct member_rule pair_of(scope *s, struct values *values, const struct tool_format *syntax,
                                  const char *key, bool is_text, const node_list *nodes) {
    struct grammar *grammar = values->grammar;
    struct table choices = choices_by_markup(s, values, syntax, nodes);
    const char *leads[] = {syntax->pairs->before_key,
                           format(s, "%s%s", syntax->pairs->separator, syntax->pairs->before_key)};
    string_list ways[2] = {0};
    for (size_t n = 0; n < choices.values.count; n++) {
        const char *markup = choices.index.keys.items[n];
        const char *value = grammar_rule(s, grammar, either(s, choices.values.items[n]));
        for (size_t k = 0; k < COUNT_OF(leads); k++) {
            const char *label = label_of(s, grammar, leads[k], key, is_text, markup);
            PUSH(s, &ways[k], format(s, "%s %s", label, value));
        }
    }
    if (!choices.values.count) {
        return (struct member_rule){0};
    }
    return (struct member_rule){.first = either(s, &ways[0]), .later = either(s, &ways[1])};
}

static struct member_rule listed_pair(scope *s, struct values *values, const void *syntax,
                                      const char *key, const node_list *nodes) {
    return pair_of(s, values, syntax, key, true, nodes);
}

static struct member_rule other_pair(scope *s, struct values *values, const void *syntax,
                                     const char *names, const string_list *taken,
                                     const node_list *nodes) {
    const char *keys = narrowed_keys(s, lark_regex(s, OTHER_KEY), names, taken);
    return pair_of(s, values, syntax, keys, false, nodes);
}

static string_list rules_of_arguments(scope *s, struct grammar *grammar,
                                      const struct toolbox *toolbox) {
    const struct tool_format *syntax = toolbox->syntax;
    struct object_style as_pairs = {listed_pair, other_pair, .context = syntax};
    string_list rules = {0};
    for (size_t n = 0; n < toolbox->tools.count; n++) {
        struct values *values = new_values(s, grammar, toolbox->checkers.items[n],
                                           notation_of(syntax), toolbox->tools.items[n].is_strict);
        PUSH(s, &rules, whole_value(s, values, syntax->pairs ? &as_pairs : &NOTATION_OBJECTS));
    }
    return rules;
}

// Matches a format's own text, with any label of a call in it.
static const char *rule_of_markup(scope *s, const struct grammar *grammar, const char *markup) {
    builder rule = {0};
    for (const char *at = strstr(markup, CALL_LABEL); at; at = strstr(markup, CALL_LABEL)) {
        const char *before = first_bytes(s, markup, (size_t)(at - markup));
        append_format(s, &rule, "%s /[A-Za-z0-9]{1,%d}/ ", grammar_literal(s, grammar, before),
                      MOST_IN_LABEL);
        markup = at + strlen(CALL_LABEL);
    }
    append(s, &rule, grammar_literal(s, grammar, markup));
    return built(&rule);
}

static const char *rule_of_call(scope *s, struct grammar *grammar, const struct toolbox *toolbox,
                                const string_list *arguments, const char *before_name) {
    string_list calls = {0};
    for (size_t n = 0; n < toolbox->tools.count; n++) {
        // A head is one piece, so that it can be told from a text that only begins like it.
        const char *head = format(s, "%s%s%s", before_name, toolbox->tools.items[n].name,
                                  toolbox->syntax->before_arguments);
        PUSH(s, &calls, format(s, "%s %s", rule_of_markup(s, grammar, head), arguments->items[n]));
    }
    return grammar_rule(s, grammar, either(s, &calls));
}

const char *rule_of_calls(scope *s, struct grammar *grammar, const struct toolbox *toolbox,
                          bool after_text, bool only_one) {
    const struct tool_format *syntax = toolbox->syntax;
    string_list arguments = rules_of_arguments(s, grammar, toolbox);
    const char *tag = after_text ? opening_tag_of(s, syntax) : NULL;
    const char *text = tag ? grammar_text_through(s, grammar, tag) : "";
    const char *before_name = syntax->before_name + (tag ? strlen(tag) : 0);
    const char *first = rule_of_call(s, grammar, toolbox, &arguments, before_name);
    if (after_text && !tag) {
        const char *on_new_line = format(s, "\n%s", before_name);
        first = format(s, "(%s | %s)", first,
                       rule_of_call(s, grammar, toolbox, &arguments, on_new_line));
    }
    const char *more = "";
    if (!only_one && syntax->between) {
        const char *later = rule_of_call(s, grammar, toolbox, &arguments, syntax->between);
        more = format(s, "(%s)%s", later, times(s, 0, MOST_CALLS - 1));
    }
    return format(s, "%s %s %s %s", text, first, more, rule_of_markup(s, grammar, syntax->end));
}

const char *rule_of_plain_text(scope *s, struct grammar *grammar, const struct tool_format *syntax,
                               const tool_list *tools) {
    const char *tag = opening_tag_of(s, syntax);
    string_list heads = heads_of_calls(s, syntax, tools);
    return grammar_terminal(s, grammar,
                            tag ? without(s, STRINGS(tag)) : not_beginning(s, ANY_TEXT, &heads));
}
