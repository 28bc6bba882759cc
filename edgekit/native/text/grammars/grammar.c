#include "grammar.h"

const char *quoted(scope *s, const char *text) {
    builder literal = {0};
    append_quoted(s, &literal, text);
    return strchr(text, 0x7F) ? replaced(s, built(&literal), "\x7F", "\\u007f") : built(&literal);
}

const char *either(scope *s, const string_list *expressions) {
    struct index seen = {0};
    for (size_t n = 0; n < expressions->count; n++) {
        const char *expression = expressions->items[n];
        if (expression && *expression && position_in(&seen, expression) == seen.keys.count) {
            add_to_index(s, &seen, expression);
        }
    }
    return joined(s, &seen.keys, " | ");
}

const char *times(scope *s, int64_t least, int64_t most) {
    return most < 0 ? format(s, "{%lld,}", (long long)least)
                    : format(s, "{%lld,%lld}", (long long)least, (long long)most);
}

const char *without(scope *s, const string_list *spellings) {
    string_list literals = {0};
    for (size_t n = 0; n < spellings->count; n++) {
        PUSH(s, &literals, quoted(s, spellings->items[n]));
    }
    return format(s, ANY_TEXT " & ~(" ANY_TEXT " (%s) " ANY_TEXT ")", either(s, &literals));
}

const char *lark_regex(scope *s, const char *pattern) {
    static const char ESCAPED[] = "/\n\r\t";
    builder regex = {0};
    append(s, &regex, *pattern ? "/" : "/(?:)");
    for (const char *at = pattern; *at; at++) {
        const char *start = at;
        at += *at == '\\' && at[1];
        const char *escaped = strchr(ESCAPED, *at);
        if (escaped) {
            append_format(s, &regex, "\\%c", "/nrt"[escaped - ESCAPED]);
        } else {
            append_bytes(s, &regex, start, (size_t)(at + 1 - start));
        }
    }
    append(s, &regex, "/");
    return built(&regex);
}

const char *json_value(scope *s, const json *schema, const json *options) {
    // The library would allow spaces around a value, in which a small model can loop.
    json *guidance = JSON_OBJECT_OF(s, {"whitespace_flexible", json_bool(s, false)});
    FOR_EACH(option, options) {
        json_set(s, guidance, json_key(options, option_at), option);
    }
    json *whole = json_copy(s, schema, NULL);
    json_set(s, whole, "x-guidance", guidance);
    return format(s, "%%json %s", json_write_spaced(s, whole));
}

struct grammar *new_grammar(scope *s, const struct vocabulary *vocabulary) {
    struct grammar *grammar = NEW(s, struct grammar);
    *grammar = (struct grammar){
        .vocabulary = vocabulary, .start_bytes = s->arena->size_bytes, .inner = json_array(s)};
    return grammar;
}

const char *grammar_lark(scope *s, const struct grammar *grammar, const char *start) {
    return format(s, "start: %s%s", start, built(&grammar->rules));
}

static json *named_lark(scope *s, const char *name, const char *lark) {
    return JSON_OBJECT_OF(s, {"name", json_string(s, name)},
                          {"lark_grammar", json_string(s, lark)});
}

const char *grammar_definition(scope *s, const struct grammar *grammar, const char *start) {
    json *grammars = json_array(s);
    json_push(s, grammars, named_lark(s, "reply", grammar_lark(s, grammar, start)));
    FOR_EACH(inner, grammar->inner) {
        json_push(s, grammars, inner);
    }
    return json_write(s, JSON_OBJECT_OF(s, {"grammars", grammars}));
}

const char *grammar_new_name(scope *s, struct grammar *grammar, const char *stem) {
    return format(s, "%s_%zu", stem, ++grammar->name_count);
}

void grammar_define(scope *s, struct grammar *grammar, const char *head, const char *expression) {
    append_format(s, &grammar->rules, "\n%s: %s", head, expression);
    grammar->characters += strlen(head) + strlen(": ") + character_count(expression);
}

// Equal expressions share one name.
static const char *named(scope *s, struct grammar *grammar, const char *stem,
                         const char *attributes, const char *expression) {
    const char *key = format(s, "%s%s:%s", stem, attributes, expression);
    const char *name = table_get(&grammar->names, key);
    if (!name) {
        name = grammar_new_name(s, grammar, stem);
        table_set(s, &grammar->names, key, (void *)name);
        grammar_define(s, grammar, format(s, "%s%s", name, attributes), expression);
    }
    return name;
}

const char *grammar_rule(scope *s, struct grammar *grammar, const char *expression) {
    return named(s, grammar, "rule", "", expression);
}

const char *grammar_terminal(scope *s, struct grammar *grammar, const char *expression) {
    return named(s, grammar, "TEXT", "", expression);
}

const char *grammar_nested(scope *s, struct grammar *grammar, const char *lark) {
    const char *name = grammar_new_name(s, grammar, "inner");
    json_push(s, grammar->inner, named_lark(s, name, lark));
    return format(s, "@%s", name);
}

static const char *literal_of(scope *s, markup_list pieces) {
    string_list each = {0};
    for (size_t n = 0; n < pieces.count; n++) {
        struct markup_piece piece = pieces.items[n];
        PUSH(s, &each, piece.token < 0 ? quoted(s, piece.text) : format(s, "<[%d]>", piece.token));
    }
    return each.count ? joined(s, &each, " ") : "\"\"";
}

const char *grammar_literal(scope *s, const struct grammar *grammar, const char *markup) {
    return literal_of(s, pieces_of_markup(s, grammar->vocabulary, markup));
}

// These two take a plain text off one end of some markup, or return "" if it has none there.
static const char *take_first_text(markup_list *pieces) {
    if (!pieces->count || pieces->items[0].token >= 0) {
        return "";
    }
    pieces->count--;
    return pieces->items++->text;
}

static const char *take_last_text(markup_list *pieces) {
    bool is_text = pieces->count && pieces->items[pieces->count - 1].token < 0;
    return is_text ? pieces->items[--pieces->count].text : "";
}

// The lexer takes the longest match and never goes back, so the markup's plain text becomes part of
// the terminal. Else a text that begins like the markup would hide it.
const char *grammar_around(scope *s, struct grammar *grammar, const char *before,
                           const char *terminal, const char *after) {
    markup_list earlier = pieces_of_markup(s, grammar->vocabulary, before);
    markup_list later = pieces_of_markup(s, grammar->vocabulary, after);
    const char *head = quoted(s, take_last_text(&earlier));
    const char *tail = quoted(s, take_first_text(&later));
    const char *whole = grammar_terminal(s, grammar, format(s, "%s (%s) %s", head, terminal, tail));
    return format(s, "%s %s %s", literal_of(s, earlier), whole, literal_of(s, later));
}

const char *grammar_delimited(scope *s, struct grammar *grammar, const char *opening,
                              const char *terminal, const char *closing) {
    builder text = {0};
    append_format(s, &text, "(%s) & %s", terminal, without(s, STRINGS(closing)));
    // A text must also not end in a way that makes `closing` begin early.
    for (const char *rest = closing; *rest;) {
        next_character(&rest);
        if (*rest && starts_with(closing, rest)) {
            const char *start = first_bytes(s, closing, (size_t)(rest - closing));
            append_format(s, &text, " & ~(" ANY_TEXT " %s)", quoted(s, start));
        }
    }
    return grammar_around(s, grammar, opening, built(&text), closing);
}

const char *grammar_text_through(scope *s, struct grammar *grammar, const char *markup) {
    markup_list pieces = pieces_of_markup(s, grammar->vocabulary, markup);
    const char *text = NULL;
    if (pieces.count && pieces.items[0].token >= 0) {
        text = grammar_terminal(s, grammar, without(s, STRINGS(pieces.items[0].text)));
    } else {
        const char *first = quoted(s, take_first_text(&pieces));
        text = named(s, grammar, "rule", "[lazy]", format(s, ANY_TEXT " %s", first));
    }
    return format(s, "%s %s", text, literal_of(s, pieces));
}

const char *grammar_after_reasoning(scope *s, struct grammar *grammar, const char *answer,
                                    const struct reasoning_tags *tags, bool is_open, bool has_gap) {
    const char *reasoning = grammar_text_through(s, grammar, tags->close);
    const char *rest = format(s, "%s %s (%s)", reasoning, has_gap ? "/\\n{0,2}/" : "", answer);
    if (is_open) {
        return rest;
    }
    return format(s, "%s %s | %s", grammar_literal(s, grammar, tags->open), rest, answer);
}
