#include "gbnf_reading.h"

#include "grammar.h"
#include "text/scanning.h"

#define IN_NAMES LETTERS DIGITS "_-"

// These are llama.cpp's own limits on groups inside groups, and on the times that an item must
// come.
enum { MOST_NESTED = 256, MOST_TIMES = 2000 };
enum { MOST_DIGITS = 9, SHOWN_NAME_CHARACTERS = 80 };
enum { FIRST_SURROGATE = 0xD800, LAST_SURROGATE = 0xDFFF, LAST_CHARACTER = 0x10FFFF };

struct gbnf_reader {
    const char *text, *at;
    gbnf_rules rules;
    // By its name, a rule's number.
    struct table numbers;
};

_Noreturn static void refuse_here(scope *s, const struct gbnf_reader *reader, const char *cause) {
    size_t line = 1;
    for (const char *at = reader->text; at < reader->at; at++) {
        line += *at == '\n';
    }
    refuse(s, "`grammar=` is not valid GBNF at line %zu: %s.", line, cause);
}

// Returns what follows `name ::=`, or NULL if that does not come next.
static const char *after_head(const char *at) {
    size_t length = strspn(at, IN_NAMES);
    at += length + strspn(at + length, " \t");
    return length && skips(&at, "::=") ? at : NULL;
}

bool is_gbnf(const char *text) {
    for (const char *line = text; *line; line = after_characters(line + strcspn(line, "\n"), 1)) {
        if (after_head(line + strspn(line, " \t"))) {
            return true;
        }
    }
    return false;
}

// Skips spaces and comments, and returns the byte after them.
static char next_sign(struct gbnf_reader *reader) {
    while (*(reader->at = after_spaces(reader->at)) == '#') {
        reader->at += strcspn(reader->at, "\r\n");
    }
    return *reader->at;
}

static struct gbnf_item add_rule(scope *s, gbnf_rules *rules, gbnf_rule rule) {
    PUSH(s, rules, rule);
    return (struct gbnf_item){.rule = rules->count - 1, .least = 1, .most = 1};
}

struct gbnf_item add_gbnf_sequence(scope *s, gbnf_rules *rules, const struct gbnf_item *items,
                                   size_t count) {
    gbnf_sequence sequence = {0};
    PUSH_ALL(s, &sequence, items, count);
    gbnf_rule rule = {0};
    PUSH(s, &rule, sequence);
    return add_rule(s, rules, rule);
}

// A rule has no choices until it is defined.
static struct gbnf_item rule_named(scope *s, struct gbnf_reader *reader, const char *name) {
    struct gbnf_item *item = table_get(&reader->numbers, name);
    if (!item) {
        item = NEW(s, struct gbnf_item);
        *item = add_rule(s, &reader->rules, (gbnf_rule){0});
        table_set(s, &reader->numbers, name, item);
    }
    return *item;
}

static struct gbnf_item take_name(scope *s, struct gbnf_reader *reader) {
    const char *name = first_bytes(s, reader->at, strspn(reader->at, IN_NAMES));
    reader->at += strlen(name);
    return rule_named(s, reader, name);
}

static bool is_surrogate(uint32_t code) {
    return FIRST_SURROGATE <= code && code <= LAST_SURROGATE;
}

static uint32_t take_character(scope *s, struct gbnf_reader *reader) {
    static const char ESCAPES[] = "trn\\\"[]-";
    if (!*reader->at) {
        refuse_here(s, reader, "it ends early");
    }
    if (*reader->at != '\\') {
        return next_character(&reader->at);
    }
    char kind = reader->at[1];
    if (is_one_of(kind, ESCAPES)) {
        reader->at += 2;
        return (uint32_t)"\t\r\n\\\"[]-"[strchr(ESCAPES, kind) - ESCAPES];
    }
    size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
    int64_t code = digits ? hex_number(reader->at + 2, digits) : -1;
    if (code < 0) {
        refuse_here(s, reader,
                    format(s, "the escape %s is not valid", shortened(s, reader->at, 2)));
    }
    reader->at += 2 + digits;
    return (uint32_t)code;
}

static struct gbnf_item one_of(const char *characters) {
    return (struct gbnf_item){.characters = characters, .least = 1, .most = 1};
}

static struct gbnf_item take_class(scope *s, struct gbnf_reader *reader) {
    bool is_negated = skips(&reader->at, "^");
    builder ranges = {0};
    while (!skips(&reader->at, "]")) {
        uint32_t low = take_character(s, reader);
        bool is_range = !starts_with(reader->at, "-]") && skips(&reader->at, "-");
        uint32_t high = is_range ? take_character(s, reader) : low;
        low = is_surrogate(low) ? LAST_SURROGATE + 1 : low;
        high = is_surrogate(high) ? FIRST_SURROGATE - 1 : MIN(high, (uint32_t)LAST_CHARACTER);
        if (low <= high) {
            append_format(s, &ranges, "\\x{%x}-\\x{%x}", low, high);
        }
    }
    if (!ranges.count) {
        refuse_here(s, reader, "a class has no character");
    }
    return one_of(format(s, "/[%s%s]/", is_negated ? "^" : "", built(&ranges)));
}

static struct gbnf_item take_text(scope *s, struct gbnf_reader *reader) {
    gbnf_sequence characters = {0};
    while (!skips(&reader->at, "\"")) {
        uint32_t code = take_character(s, reader);
        if (is_surrogate(code) || code > LAST_CHARACTER) {
            refuse_here(s, reader, format(s, "U+%X is not a character", code));
        }
        builder character = {0};
        append_character(s, &character, code);
        PUSH(s, &characters, one_of(quoted(s, built(&character))));
    }
    return characters.count == 1
               ? characters.items[0]
               : add_gbnf_sequence(s, &reader->rules, characters.items, characters.count);
}

static struct gbnf_item take_terminal(scope *s, struct gbnf_reader *reader) {
    if (skips(&reader->at, ".")) {
        return one_of("/(?s:.)/");
    }
    if (skips(&reader->at, "[")) {
        return take_class(s, reader);
    }
    if (skips(&reader->at, "\"")) {
        return take_text(s, reader);
    }
    if (is_one_of(*reader->at, "<!")) {
        refuse_here(s, reader, "tokens, such as <think> or <[7]>, are supported only in Lark");
    }
    uint32_t code = next_character(&(const char *){reader->at});
    const char *shown =
        code > ' ' && code <= '~' ? format(s, "'%c'", (char)code) : format(s, "U+%04X", code);
    refuse_here(s, reader, format(s, "%s has no meaning here", shown));
}

// Reads a number with the spaces around it, or returns NO_MOST if it has no digits or too many.
static int64_t take_number(const char **at) {
    *at = after_spaces(*at);
    size_t digits = strspn(*at, DIGITS);
    int64_t number = digits && digits <= MOST_DIGITS ? (int64_t)take_digits(at) : NO_MOST;
    *at = after_spaces(*at);
    return number;
}

// Reads a count into an item's `least` and `most`, if one comes next.
static bool takes_times(struct gbnf_reader *reader, struct gbnf_item *count) {
    const char *at = reader->at;
    if (is_one_of(*at, "*+?")) {
        *count = (struct gbnf_item){.least = *at == '+', .most = *at == '?' ? 1 : NO_MOST};
        reader->at++;
        return true;
    }
    if (!skips(&at, "{")) {
        return false;
    }
    count->least = take_number(&at);
    count->most = skips(&at, ",") ? take_number(&at) : count->least;
    bool is_count = count->least >= 0 && skips(&at, "}");
    reader->at = is_count ? at : reader->at;
    return is_count;
}

// `spelled` is the count as the grammar has it.
static void repeat_last(scope *s, struct gbnf_reader *reader, gbnf_sequence *items,
                        struct gbnf_item count, const char *spelled) {
    if (!items->count) {
        refuse_here(s, reader, format(s, "nothing comes before %s", spelled));
    }
    if (count.most != NO_MOST && count.least > count.most) {
        refuse_here(s, reader, format(s, "%s allows no number of times", spelled));
    }
    if (count.least > MOST_TIMES) {
        refuse_here(
            s, reader,
            format(s, "%s asks for more than %s times", spelled, with_commas(s, MOST_TIMES)));
    }
    struct gbnf_item *last = &items->items[items->count - 1];
    if (!count.most) {
        *last = add_gbnf_sequence(s, &reader->rules, last, 0);
        return;
    }
    *last = comes_once(*last) ? *last : add_gbnf_sequence(s, &reader->rules, last, 1);
    last->least = count.least;
    last->most = count.most;
}

static gbnf_rule take_choices(scope *s, struct gbnf_reader *reader, size_t depth);

static struct gbnf_item take_group(scope *s, struct gbnf_reader *reader, size_t depth) {
    if (depth > MOST_NESTED) {
        refuse_here(s, reader, format(s, "groups are nested more than %d deep", MOST_NESTED));
    }
    gbnf_rule choices = take_choices(s, reader, depth);
    if (!skips(&reader->at, ")")) {
        refuse_here(s, reader, "a group has no end");
    }
    return add_rule(s, &reader->rules, choices);
}

static gbnf_sequence take_sequence(scope *s, struct gbnf_reader *reader, size_t depth) {
    gbnf_sequence items = {0};
    while (next_sign(reader) && !is_one_of(*reader->at, "|)") && !after_head(reader->at)) {
        const char *start = reader->at;
        struct gbnf_item count = {0};
        if (takes_times(reader, &count)) {
            repeat_last(s, reader, &items, count,
                        first_bytes(s, start, (size_t)(reader->at - start)));
            continue;
        }
        PUSH(s, &items,
             is_one_of(*start, IN_NAMES) ? take_name(s, reader)
             : skips(&reader->at, "(")   ? take_group(s, reader, depth + 1)
                                         : take_terminal(s, reader));
    }
    return items;
}

static gbnf_rule take_choices(scope *s, struct gbnf_reader *reader, size_t depth) {
    gbnf_rule choices = {0};
    do {
        PUSH(s, &choices, take_sequence(s, reader, depth));
    } while (skips(&reader->at, "|"));
    return choices;
}

gbnf_rules read_gbnf(scope *s, const char *text) {
    struct gbnf_reader reader = {.text = text, .at = text};
    rule_named(s, &reader, "root");
    while (next_sign(&reader)) {
        const char *body = after_head(reader.at);
        if (!body) {
            refuse_here(s, &reader, "a rule must begin here, as `name ::=`");
        }
        size_t number = take_name(s, &reader).rule;
        reader.at = body;
        gbnf_rule choices = take_choices(s, &reader, 0);
        reader.rules.items[number] = choices;
    }
    const string_list *names = &reader.numbers.index.keys;
    for (size_t n = 0; n < names->count; n++) {
        if (!reader.rules.items[rule_named(s, &reader, names->items[n]).rule].count) {
            refuse(s, "`grammar=` is not valid GBNF: it has no rule %s.",
                   shortened(s, names->items[n], SHOWN_NAME_CHARACTERS));
        }
    }
    return reader.rules;
}
