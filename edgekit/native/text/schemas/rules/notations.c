#include "notations.h"

#define NEW_LINE "/\\n[ \\t]{0,64}/"
// What follows the backslash of the other control characters. Each has one spelling, so that no key
// hides that it is taken.
#define JSON_CONTROLS "[bf]|u00(0[0-7bef]|1[0-9a-f])"
#define PYTHON_CONTROLS "x(0[0-8bcef]|1[0-9a-f])"

const char *notation_separated(scope *s, const struct notation *notation, const char *item) {
    const char *separator =
        notation->indents ? "\",\" (\" \" | " NEW_LINE ")" : quoted(s, notation->separator);
    return format(s, "%s %s", separator, item);
}

const char *notation_bracketed(scope *s, const struct notation *notation, const char *brackets,
                               const char *inside) {
    const char *gap = notation->indents ? NEW_LINE "?" : "";
    return format(s, "\"%c\" %s %s %s \"%c\"", brackets[0], gap, inside, gap, brackets[1]);
}

const char *notation_scalar(scope *s, const struct notation *notation, const json *value) {
    const char *in_python = value->text;
    if (notation->has_python && !json_is(value, JSON_NUMBER)) {
        in_python = json_is(value, JSON_NULL) ? "None" : json_is_true(value) ? "True" : "False";
    }
    return either_text(s, STRINGS(value->text, in_python));
}

const char *notation_string(scope *s, const struct notation *notation, struct grammar *grammar,
                            const struct string_set *strings, const char *quotes) {
    if (notation->quote) {
        return grammar_delimited(s, grammar, notation->quote, strings_unescaped(s, strings),
                                 notation->quote);
    }
    string_list found = {0};
    if (strchr(quotes, '"')) {
        PUSH(s, &found, strings_in_json(s, strings, grammar, notation->is_free));
    }
    for (const char *quote = quotes; notation->has_python && *quote; quote++) {
        PUSH(s, &found, strings_in_python(s, strings, grammar, *quote));
    }
    return either(s, &found);
}

const char *notation_key(scope *s, const struct notation *notation, struct grammar *grammar,
                         const char *name) {
    if (notation->quote) {
        return quoted(s, format(s, "%s%s", name, notation->colon));
    }
    struct string_set only = {.listed = *STRINGS(name)};
    return format(s, "(%s) %s", notation_string(s, notation, grammar, &only, "\"'"),
                  quoted(s, notation->colon));
}

const char *narrowed_keys(scope *s, const char *content, const char *names,
                          const string_list *taken) {
    return format(s, "%s%s%s", content, names ? format(s, " & (%s)", names) : "",
                  taken->count ? format(s, " & ~(%s)", either_text(s, taken)) : "");
}

const char *notation_other_key(scope *s, const struct notation *notation, struct grammar *grammar,
                               const char *names, const string_list *taken) {
    if (notation->quote) {
        const char *plain =
            without(s, STRINGS(notation->colon, notation->separator, notation->quote));
        const char *content = format(s, "/[^\\s{}][^{}]*/ & %s", plain);
        return grammar_around(s, grammar, "", narrowed_keys(s, content, names, taken),
                              notation->colon);
    }
    string_list spelled = {0};
    for (size_t n = 0; n < taken->count; n++) {
        const char *in_quotes = json_write(s, json_string(s, taken->items[n]));
        PUSH(s, &spelled, first_bytes(s, in_quotes + 1, strlen(in_quotes) - 2));
    }
    string_list keys = {0};
    for (const char *each = notation->has_python ? "\"'" : "\""; *each; each++) {
        const char *quote = first_bytes(s, each, 1);
        // A pattern cannot see through an escape.
        const char *escapes = names ? ""
                                    : format(s, "|\\\\([%s\\\\nrt]|" JSON_CONTROLS "%s)", quote,
                                             notation->has_python ? "|" PYTHON_CONTROLS : "");
        const char *content = format(s, "/([^%s\\\\\\x00-\\x1f]%s)*/", quote, escapes);
        PUSH(s, &keys,
             grammar_around(s, grammar, quote, narrowed_keys(s, content, names, &spelled), quote));
    }
    return format(s, "(%s) %s", either(s, &keys), quoted(s, notation->colon));
}
