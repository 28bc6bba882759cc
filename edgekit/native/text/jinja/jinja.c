#include "jinja.h"

#include "guards.h"
#include "lexer.h"
#include "text/questions.h"

// One fuel pays for an instruction, or for 64 bytes that are made or read. A rendering has an
// allowance, and more in proportion to its variables.
enum { FUEL = 1 << 20, FUEL_PER_VALUE = 1000, FUEL_PER_BYTE = 4, MOST_FUEL = 32 << 20 };
// minijinja's integers have 128 bits.
enum { MOST_INTEGER_DIGITS = 38 };

struct reading {
    const char *source;
    struct jinja_template template;
};

static int by_spelling(const void *one, const void *other) {
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static void read_source(scope *s, void *context) {
    struct reading *reading = context;
    if (character_count(reading->source) > MOST_TEMPLATE_CHARACTERS) {
        refuse(s, "it has more than %s characters", with_commas(s, MOST_TEMPLATE_CHARACTERS));
    }
    // Jinja2 gives every line the same ending, and minijinja does not.
    const char *source = replaced(s, replaced(s, reading->source, "\r\n", "\n"), "\r", "\n");
    string_list names = {0};
    reading->template.guarded = guarded_jinja(s, source, &names);
    const json *answer =
        ask(s, JSON_OBJECT_OF(s, {"ask", json_string(s, "undeclared")},
                              {"source", json_string(s, reading->template.guarded)}));
    if (json_get(answer, "error")) {
        refuse(s, "%s", json_text(json_get(answer, "error")));
    }
    FOR_EACH(name, json_get(answer, "names")) {
        // A macro may be called from one that stands before it.
        if (!strstr(source, format(s, "macro %s(", name->text))) {
            PUSH(s, &names, name->text);
        }
    }
    if (names.count) {
        qsort((void *)names.items, names.count, sizeof *names.items, by_spelling);
    }
    for (size_t n = 0; n < names.count; n++) {
        const char *name = names.items[n];
        if (!(n && equal(name, names.items[n - 1])) && !starts_with(name, OWN_PREFIX) &&
            !IS_AMONG(name, "range", "dict", "namespace", "cycler", "joiner", "raise_exception",
                      "strftime_now")) {
            PUSH(s, &reading->template.undeclared, copied(s, name));
        }
    }
}

struct jinja_template read_jinja(scope *s, const char *source) {
    struct reading reading = {.source = source};
    struct fault fault = attempt(s, read_source, &reading);
    if (fault.code) {
        refuse(s, "The chat template is not valid Jinja: %s.", fault.message);
    }
    return reading.template;
}

// Writes a value as Jinja spells it, and returns how many values that is.
static uint64_t append_literal(scope *s, builder *to, const json *value) {
    uint64_t count = 1;
    bool is_object = value->kind == JSON_OBJECT;
    if (is_object || value->kind == JSON_ARRAY) {
        append(s, to, is_object ? "{" : "[");
        FOR_EACH(item, value) {
            if (is_object) {
                append_quoted(s, to, json_key(value, item_at));
                append(s, to, ":");
            }
            count += append_literal(s, to, item);
            append(s, to, ",");
        }
        append(s, to, is_object ? "}" : "]");
    } else if (value->kind == JSON_STRING) {
        append_quoted(s, to, value->text);
    } else {
        bool is_too_long =
            strlen(value->text) > MOST_INTEGER_DIGITS && !value->text[strcspn(value->text, ".eE")];
        append(s, to, value->kind == JSON_NULL ? "none" : value->text);
        append(s, to, is_too_long ? ".0" : "");
    }
    return count;
}

static uint64_t append_variable(scope *s, builder *to, const char *name, const json *value) {
    append_format(s, to, "{%% set %s = ", name);
    uint64_t count = append_literal(s, to, value);
    append(s, to, " %}");
    return count;
}

// Variables become literals, as the wheel would let a template call Python's methods on its own.
static json *question_of(scope *s, const struct jinja_template *template, const json *variables,
                         const char *time) {
    builder source = {0};
    append(s, &source, JINJA_GUARDS);
    uint64_t values = append_variable(s, &source, OWN_PREFIX "time", json_string(s, time));
    FOR_EACH(value, variables) {
        const char *name = json_key(variables, value_at);
        if (is_jinja_name(name) && !starts_with(name, OWN_PREFIX) &&
            strstr(template->guarded, name)) {
            values += append_variable(s, &source, name, value);
        }
    }
    uint64_t fuel = FUEL + FUEL_PER_VALUE * values + FUEL_PER_BYTE * (uint64_t)source.count;
    // The engine trims this newline, and the template then starts at the start of a line.
    append_format(s, &source, "\n%s", template->guarded);
    return JSON_OBJECT_OF(s, {"ask", json_string(s, "render")},
                          {"source", json_string(s, built(&source))},
                          {"fuel", json_integer(s, (int64_t)MIN(fuel, MOST_FUEL))});
}

static struct rendering rendering_in(scope *s, const json *answer) {
    const char *fault = json_text(json_get(answer, "error"));
    if (fault) {
        bool ran_out = json_is_true(json_get(answer, "is_out_of_fuel"));
        return (struct rendering){.fault = ran_out ? "it does too much work" : copied(s, fault)};
    }
    const char *text = json_text(json_get(answer, "text"));
    return (struct rendering){.text = text ? copied(s, text) : NULL};
}

struct rendering render_jinja_later(scope *s, const struct jinja_template *template,
                                    const json *variables, const char *time) {
    return rendering_in(s, ask_later(s, question_of(s, template, variables, time)));
}
