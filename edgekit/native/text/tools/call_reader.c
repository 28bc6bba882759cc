#include "call_reader.h"

#include "text/scanning.h"

struct cursor {
    const struct toolbox *toolbox;
    const struct tool_format *syntax;
    const char *at;
    call_list calls;
};

// What a value may mean, the likelier first. Only a bare one has a second meaning.
struct meanings {
    const json *likelier, *other;
};

// Returns where a piece of the format's own text ends, if a text begins with it, or else NULL.
static const char *end_of(const char *text, const char *markup) {
    while (*markup) {
        if (!starts_with(markup, CALL_LABEL)) {
            if (*text++ != *markup++) {
                return NULL;
            }
            continue;
        }
        markup += strlen(CALL_LABEL);
        const char *next_label = strstr(markup, CALL_LABEL);
        size_t after = next_label ? (size_t)(next_label - markup) : strlen(markup);
        size_t label = strspn(text, LETTERS DIGITS);
        for (label = MIN(label, MOST_IN_LABEL);
             label && strncmp(text + label, markup, after) != 0;) {
            label--;
        }
        if (!label) {
            return NULL;
        }
        text += label;
    }
    return text;
}

static bool takes(struct cursor *from, const char *markup) {
    const char *end = end_of(from->at, markup);
    from->at = end ? end : from->at;
    return end;
}

static void expect(scope *s, struct cursor *from, const char *markup) {
    if (!takes(from, markup)) {
        refuse(s, "%s is missing", json_write(s, json_string(s, markup)));
    }
}

static bool is_at_end(const struct cursor *from) {
    return equal(end_of(from->at, from->syntax->end), "");
}

// Returns the longest of some texts that another begins with, or NULL.
static const char *longest_at(const char *text, const string_list *starts) {
    const char *longest = NULL;
    for (size_t n = 0; n < starts->count; n++) {
        const char *start = starts->items[n];
        if (starts_with(text, start) && (!longest || strlen(start) > strlen(longest))) {
            longest = start;
        }
    }
    return longest;
}

// Takes the text before the first of some ends, and stays in front of that end.
static const char *text_before(scope *s, struct cursor *from, const string_list *ends,
                               const char *fault) {
    const char *start = from->at;
    for (; !longest_at(from->at, ends); from->at++) {
        if (!*from->at) {
            refuse(s, "%s", fault);
        }
    }
    return first_bytes(s, start, (size_t)(from->at - start));
}

// Takes a string up to one of some ends, and then `closing`, with which each of them begins.
static json *string_through(scope *s, struct cursor *from, const string_list *ends,
                            const char *closing) {
    json *string = json_string(s, text_before(s, from, ends, "a string has no end"));
    from->at += strlen(closing);
    return string;
}

static json *next_value(scope *s, struct cursor *from) {
    struct notation notation = notation_of(from->syntax);
    return notation_read(s, &notation, &from->at);
}

struct trial {
    struct cursor from;
    const json *value;
};

static void try_value(scope *s, void *context) {
    struct trial *trial = context;
    trial->value = next_value(s, &trial->from);
}

// A text without quotes may spell another value, such as 42 or None.
static struct meanings bare_meanings(scope *s, struct cursor *from) {
    const struct argument_pairs *pairs = from->syntax->pairs;
    struct trial trial = {*from, NULL};
    const json *text = string_through(s, from, STRINGS(pairs->after_value), "");
    bool has_own_markup = !equal(markup_before(pairs, "string"), pairs->before_value);
    if (has_own_markup || attempt(s, try_value, &trial).code || json_text(trial.value) ||
        !starts_with(trial.from.at, pairs->after_value)) {
        return (struct meanings){text, NULL};
    }
    if (trial.from.at > from->at) { // A string inside the value spells the end of a value.
        from->at = trial.from.at;
        return (struct meanings){trial.value, NULL};
    }
    bool is_foreign = value_of_word(s, text->text) && pairs->words.count &&
                      !is_among(text->text, pairs->words.items, pairs->words.count);
    return is_foreign ? (struct meanings){text, trial.value} : (struct meanings){trial.value, text};
}

// `markup` is what came between the key and the value.
static struct meanings read_meanings(scope *s, struct cursor *from, const char *markup) {
    const struct argument_pairs *pairs = from->syntax->pairs;
    const char *quote = pairs->quote;
    if (quote && *quote && takes(from, quote)) {
        string_list ends =
            has_common_quote(pairs) ? ends_of_quotation(s, from->syntax) : *STRINGS(quote);
        return (struct meanings){string_through(s, from, &ends, quote), NULL};
    }
    if (!equal(quote, "") || !equal(markup, markup_before(pairs, "string"))) {
        return (struct meanings){next_value(s, from), NULL};
    }
    if (pairs->wrap_open && takes(from, pairs->wrap_open)) {
        const char *closing = pairs->wrap_close;
        return (struct meanings){string_through(s, from, STRINGS(closing), closing), NULL};
    }
    return bare_meanings(s, from);
}

static const char *after_call(const struct tool_format *syntax) {
    return syntax->between && *syntax->between ? syntax->between : syntax->end;
}

static bool has_more_pairs(const struct cursor *from) {
    const char *after = after_call(from->syntax);
    return !is_at_end(from) && !(*after && end_of(from->at, after));
}

// Gives the other meaning to each value whose likelier one breaks the schema.
static void prefer_what_fits(scope *s, const struct checker *checker, json *arguments,
                             const json *others) {
    struct index faulty = faulty_keys(s, checker, arguments);
    for (size_t n = 0; n < faulty.keys.count; n++) {
        json_set(s, arguments, faulty.keys.items[n], json_get(others, faulty.keys.items[n]));
    }
}

static json *read_pairs(scope *s, struct cursor *from, const struct checker *checker) {
    const struct argument_pairs *pairs = from->syntax->pairs;
    string_list markups = {0};
    FOR_EACH(markup, pairs->before_kinds) {
        PUSH(s, &markups, markup->text);
    }
    json *arguments = json_object(s);
    json *others = json_object(s);
    while (has_more_pairs(from)) {
        const char *separator = arguments->count ? pairs->separator : "";
        expect(s, from, format(s, "%s%s", separator, pairs->before_key));
        const char *key = text_before(s, from, &markups, "a key has no value");
        const char *markup = longest_at(from->at, &markups);
        from->at += strlen(markup);
        struct meanings meanings = read_meanings(s, from, markup);
        set_once(s, arguments, key, meanings.likelier);
        json_set(s, others, key, meanings.other);
        expect(s, from, pairs->after_value);
    }
    if (others->count) {
        prefer_what_fits(s, checker, arguments, others);
    }
    return arguments;
}

// Takes the longest name that fits with what follows a name, and returns its tool's position.
static size_t take_name(scope *s, struct cursor *from) {
    const tool_list *tools = &from->toolbox->tools;
    const char *text = from->at;
    size_t found = 0;
    size_t longest = 0;
    for (size_t n = 0; n < tools->count; n++) {
        const char *name = tools->items[n].name;
        const char *end = strlen(name) > longest && starts_with(text, name)
                              ? end_of(text + strlen(name), from->syntax->before_arguments)
                              : NULL;
        if (end) {
            found = n;
            longest = strlen(name);
            from->at = end;
        }
    }
    if (!longest) {
        refuse(s, "a call names no tool");
    }
    return found;
}

static void read_call(scope *s, struct cursor *from) {
    size_t position = take_name(s, from);
    const char *name = from->toolbox->tools.items[position].name;
    const struct checker *checker = from->toolbox->checkers.items[position];
    json *arguments = from->syntax->pairs ? read_pairs(s, from, checker) : next_value(s, from);
    const char *fault =
        json_is(arguments, JSON_OBJECT) ? fault_of_value(s, checker, arguments) : "no object";
    if (*fault) {
        refuse(s, "the call of %s does not fit its schema: %s", name, fault);
    }
    PUSH(s, &from->calls, (struct tool_call){.name = name, .arguments = arguments});
}

static void read_each_call(scope *s, void *context) {
    struct cursor *from = context;
    if (!takes(from, format(s, "\n%s", from->syntax->before_name))) {
        expect(s, from, from->syntax->before_name);
    }
    for (read_call(s, from); !is_at_end(from); read_call(s, from)) {
        expect(s, from, after_call(from->syntax));
    }
}

const char *read_calls(scope *s, const struct toolbox *toolbox, const char *text,
                       call_list *calls) {
    struct cursor from = {toolbox, toolbox->syntax, .at = text};
    struct fault fault = attempt(s, read_each_call, &from);
    *calls = fault.code ? (call_list){0} : from.calls;
    return fault.code ? fault.message : "";
}
