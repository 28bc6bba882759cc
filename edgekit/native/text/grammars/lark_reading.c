#include "lark_reading.h"

#include "text/scanning.h"

// Where the reading goes on after a closing bracket.
struct place {
    // The number of the %lark block, whose names are its own.
    size_t block;
    struct lark_rule *rule;
};

struct lark_reader {
    const char *at;
    struct lark_outline outline;
    struct table rules;
    struct place place;
    LIST(struct place) outer;
    // The line has not yet come to the colon after its rule's name, which is its first.
    bool is_head;
    const char *first_name;
    json *value;
};

static struct lark_rule *rule_named(scope *s, struct lark_reader *reader, const char *name) {
    const char *key = format(s, "%zu %s", reader->place.block, name);
    struct lark_rule *rule = table_get(&reader->rules, key);
    if (!rule) {
        rule = NEW(s, struct lark_rule);
        rule->is_terminal = is_one_of(name[*name == '_'], UPPER_CASE);
        table_set(s, &reader->rules, key, rule);
    }
    return rule;
}

static void add_part(scope *s, struct lark_reader *reader, struct lark_part part) {
    if (!reader->is_head) {
        PUSH(s, &reader->place.rule->body, part);
    }
}

static void add_text(scope *s, struct lark_reader *reader, double characters) {
    add_part(s, reader, (struct lark_part){.kind = PART_TEXT, .size = {characters, 0}});
}

static void add_mark(scope *s, struct lark_reader *reader, char mark) {
    add_part(s, reader, (struct lark_part){.kind = PART_MARK, .mark = mark});
}

static void add_count(scope *s, struct lark_reader *reader, double least) {
    add_part(s, reader, (struct lark_part){.kind = PART_COUNT, .least = least});
}

static void begin_line(struct lark_reader *reader) {
    reader->first_name = "";
    reader->is_head = true;
}

static void begin_body(scope *s, struct lark_reader *reader, const char *name) {
    reader->place.rule = rule_named(s, reader, name);
    reader->is_head = false;
}

// Returns the block's start.
static struct lark_rule *begin_block(scope *s, struct lark_reader *reader) {
    lark_rule_list *roots = &reader->outline.roots;
    reader->place.block = roots->count;
    PUSH(s, roots, rule_named(s, reader, "%ignore"));
    PUSH(s, roots, rule_named(s, reader, "start"));
    begin_line(reader);
    return roots->items[roots->count - 1];
}

// Returns what lies between two marks, with its escapes. The second mark may be missing.
static const char *take_between(scope *s, struct lark_reader *reader) {
    char mark = *reader->at++;
    const char *start = reader->at;
    while (*reader->at && *reader->at != mark) {
        reader->at += *reader->at == '\\' && reader->at[1] ? 2 : 1;
    }
    const char *inside = first_bytes(s, start, (size_t)(reader->at - start));
    reader->at += *reader->at == mark;
    return inside;
}

static void read_text(scope *s, struct lark_reader *reader) {
    size_t characters = 0;
    for (const char *at = take_between(s, reader); *at; characters++) {
        at = after_characters(at, starts_with(at, "\\u") ? 6 : *at == '\\' ? 2 : 1);
    }
    skips(&reader->at, "i");
    add_text(s, reader, (double)characters);
}

static void read_regex(scope *s, struct lark_reader *reader) {
    struct regex_size regex = size_of_regex(s, take_between(s, reader));
    reader->at += strspn(reader->at, "imslux");
    add_part(s, reader, (struct lark_part){.kind = PART_TEXT, .size = regex.size});
    if (!reader->is_head && *regex.fault && !reader->place.rule->regex_fault) {
        reader->place.rule->regex_fault = regex.fault;
    }
}

// Returns about how many characters a schema's counts and patterns demand. Its depth is JSON's.
static double demanded_by(scope *s, const json *schema) {
    double inner = 1;
    FOR_EACH(value, schema) {
        double characters = demanded_by(s, value);
        inner = MAX(inner, characters);
    }
    const char *pattern = json_text(json_get(schema, "pattern"));
    double matched = pattern ? size_of_regex(s, pattern).size.characters : 1;
    double length = json_double(json_get(schema, "minLength"), 1);
    double items = json_double(json_get(schema, "minItems"), 1);
    return MAX(MAX(length, matched), MAX(items, 1) * inner);
}

static void read_value(scope *s, void *context) {
    struct lark_reader *reader = context;
    reader->at = after_spaces(reader->at);
    reader->value = json_read_start(s, &reader->at, (struct json_rules){.name = "A schema"});
}

// The library stops at JSON that is not valid too, and names the place.
static json *take_json(scope *s, struct lark_reader *reader) {
    if (attempt(s, read_value, reader).code) {
        reader->at = "";
        return NULL;
    }
    return reader->value;
}

// Reads what follows a percent sign.
static void read_directive(scope *s, struct lark_reader *reader) {
    const char **at = &reader->at;
    if (skips(at, "json")) {
        json *schema = take_json(s, reader);
        json_push(s, reader->outline.schemas, schema);
        add_text(s, reader, demanded_by(s, schema));
    } else if (skips(at, "regex") || skips(at, "llguidance")) {
        take_json(s, reader);
    } else if (skips(at, "ignore")) {
        begin_body(s, reader, "%ignore");
    } else if (starts_with(*at, "lark") && *after_spaces(*at + strlen("lark")) == '{') {
        *at = strchr(*at, '{') + 1;
        PUSH(s, &reader->outer, reader->place);
        struct lark_part start = {.kind = PART_BLOCK, .rule = begin_block(s, reader)};
        PUSH(s, &reader->place.rule->body, start);
    }
}

// Returns the length of the name of a rule or a terminal that comes next, or 0.
static size_t name_bytes(const char *at) {
    char first = at[*at == '_'];
    return is_one_of(first, UPPER_CASE)   ? strspn(at, UPPER_CASE DIGITS "_-")
           : is_one_of(first, LOWER_CASE) ? strspn(at, LOWER_CASE DIGITS "_-")
                                          : 0;
}

static void read_name(scope *s, struct lark_reader *reader) {
    const char *name = first_bytes(s, reader->at, name_bytes(reader->at));
    reader->at += strlen(name);
    if (reader->is_head) {
        reader->first_name = *reader->first_name ? reader->first_name : name;
        return;
    }
    struct lark_rule *used = rule_named(s, reader, name);
    add_part(s, reader,
             (struct lark_part){.kind = PART_RULE, .rule = used, .brackets = reader->outer.count});
}

// Skips a token, such as <think> or <[7]>, if one comes next.
static bool skips_token(const char **at) {
    if (**at != '<') {
        return false;
    }
    const char *end = *at + 1;
    for (const char *next = end;
         *next && !is_one_of(*next, "<>") && !is_space(next_character(&next));) {
        end = next;
    }
    bool is_token = *end == '>' && end > *at + 1;
    *at = is_token ? end + 1 : *at;
    return is_token;
}

// Says whether the innermost open bracket lies in the present block.
static bool is_in_brackets(const struct lark_reader *reader) {
    size_t count = reader->outer.count;
    return count && reader->outer.items[count - 1].block == reader->place.block;
}

static void read_bracket(scope *s, struct lark_reader *reader, char bracket) {
    if (!is_one_of(bracket, "{}")) {
        add_mark(s, reader, is_one_of(bracket, "([") ? '(' : ')');
    }
    if (bracket == ']') {
        add_count(s, reader, 0);
    }
    if (is_one_of(bracket, "([{")) {
        PUSH(s, &reader->outer, reader->place);
    } else if (reader->outer.count) {
        reader->is_head &= is_in_brackets(reader);
        reader->place = reader->outer.items[--reader->outer.count];
    }
}

static void read_sign(scope *s, struct lark_reader *reader) {
    char sign = *reader->at++;
    if (sign == '%') {
        read_directive(s, reader);
    } else if (sign == '~' && is_one_of(*after_spaces(reader->at), DIGITS)) {
        reader->at = after_spaces(reader->at);
        add_count(s, reader, take_digits(&reader->at));
    } else if (is_one_of(sign, "|&~")) {
        reader->is_head &= sign == '~'; // With the others, a line goes on with the rule before it.
        add_mark(s, reader, sign);
    } else if (is_one_of(sign, "()[]{}")) {
        read_bracket(s, reader, sign);
    } else if (sign == ':' && !skips(&reader->at, ":") && reader->is_head) {
        begin_body(s, reader, reader->first_name);
    } else if (sign == '\n' && !is_in_brackets(reader)) {
        begin_line(reader);
    }
}

struct lark_outline read_lark_outline(scope *s, const char *lark) {
    struct lark_reader reader = {
        .at = lark, .outline.schemas = json_array(s), .place.rule = NEW(s, struct lark_rule)};
    begin_block(s, &reader);
    while (*reader.at) {
        double least = 0;
        if (*reader.at == '#' || starts_with(reader.at, "//")) {
            reader.at += strcspn(reader.at, "\n");
        } else if (*reader.at == '"') {
            read_text(s, &reader);
        } else if (*reader.at == '/') {
            read_regex(s, &reader);
        } else if (skips_token(&reader.at)) {
            add_text(s, &reader, 1);
        } else if (takes_count(&reader.at, &least)) {
            add_count(s, &reader, least);
        } else if (name_bytes(reader.at)) {
            read_name(s, &reader);
        } else {
            read_sign(s, &reader);
        }
    }
    return reader.outline;
}
