// Reading a value back from a notation.
#include "notations.h"
#include "text/scanning.h"

static const struct json_rules STRICT = {.name = "The value", .is_strict = true};

json *value_of_word(scope *s, const char *text) {
    if (IS_AMONG(text, "true", "True", "false", "False")) {
        return json_bool(s, IS_AMONG(text, "true", "True"));
    }
    return IS_AMONG(text, "null", "None") ? json_null(s) : NULL;
}

void set_once(scope *s, json *object, const char *key, const json *value) {
    if (json_get(object, key)) {
        refuse(s, "the key '%s' comes twice", shortened(s, key, 80));
    }
    json_set(s, object, key, value);
}

static void expect(scope *s, const char **at, const char *expected) {
    if (!skips(at, expected)) {
        refuse(s, "'%s' is missing", expected);
    }
}

// Returns the text before `closing`, and moves past both.
static const char *text_through(scope *s, const char **at, const char *closing) {
    const char *start = *at;
    const char *end = strstr(start, closing);
    *at = end ? end : start;
    expect(s, at, closing);
    return first_bytes(s, start, (size_t)(end - start));
}

// Takes what follows a backslash, and adds JSON's spelling of the same.
static void respell_escape(scope *s, const char **at, builder *in_json) {
    size_t digits = **at == 'x' ? 2 : **at == 'U' ? 8 : 0;
    int64_t point = digits ? hex_number(*at + 1, digits) : -1;
    if (point < 0) {
        append_format(s, in_json, **at == '\'' ? "%.1s" : "\\%.1s", *at);
        *at += **at != 0;
        return;
    }
    if (point > 0x10FFFF) {
        refuse(s, "\\%.9s is no character", *at);
    }
    if (point > 0xFFFF) {
        append_character(s, in_json, (uint32_t)point);
    } else {
        append_format(s, in_json, "\\u%04x", (unsigned)point);
    }
    *at += 1 + digits;
}

// A string of Python's is respelled as JSON, whose reader then checks it.
static json *read_string(scope *s, const char **at) {
    const char *quote = first_bytes(s, (*at)++, 1);
    builder in_json = {0};
    append(s, &in_json, "\"");
    while (**at && **at != *quote) {
        if (skips(at, "\\")) {
            respell_escape(s, at, &in_json);
        } else if (skips(at, NUL_CHARACTER)) {
            append(s, &in_json, "\\u0000");
        } else if (**at == '"' || (uint8_t)**at < ' ') {
            append_format(s, &in_json, "\\u%04x", *(*at)++);
        } else {
            append_bytes(s, &in_json, (*at)++, 1);
        }
    }
    expect(s, at, quote);
    append(s, &in_json, "\"");
    return json_read(s, in_json.items, in_json.count, STRICT);
}

static json *read_scalar(scope *s, const char **at) {
    for (size_t length = strlen("true"); length <= strlen("false"); length++) {
        const char *word = shortened(s, *at, length);
        if (value_of_word(s, word)) {
            *at += strlen(word);
            return value_of_word(s, word);
        }
    }
    const char *number = first_bytes(s, *at, strspn(*at, "+-.0123456789Ee"));
    json *value = json_read_start(s, &number, STRICT);
    *at += strlen(value->text);
    return value;
}

static json *read_value(scope *s, const struct notation *notation, const char **at, int depth);

static const char *read_key(scope *s, const struct notation *notation, const char **at) {
    if (notation->quote) {
        return text_through(s, at, notation->colon);
    }
    if (**at != '"' && **at != '\'') {
        refuse(s, "a key is not a string");
    }
    const char *key = read_string(s, at)->text;
    expect(s, at, notation->colon);
    return key;
}

static json *read_container(scope *s, const struct notation *notation, const char **at, int depth) {
    if (depth > MOST_JSON_DEPTH) {
        refuse(s, "a value is nested more than %d levels deep", MOST_JSON_DEPTH);
    }
    bool is_list = *(*at)++ == '[';
    json *container = is_list ? json_array(s) : json_object(s);
    while (!skips(at, is_list ? "]" : "}")) {
        expect(s, at, container->count ? notation->separator : "");
        if (is_list) {
            json_push(s, container, read_value(s, notation, at, depth));
        } else {
            const char *key = read_key(s, notation, at);
            set_once(s, container, key, read_value(s, notation, at, depth));
        }
    }
    return container;
}

static json *read_value(scope *s, const struct notation *notation, const char **at, int depth) {
    if (notation->quote && skips(at, notation->quote)) {
        return json_string(s, text_through(s, at, notation->quote));
    }
    if (**at == '"' || **at == '\'') {
        return read_string(s, at);
    }
    if (**at == '[' || **at == '{') {
        return read_container(s, notation, at, depth + 1);
    }
    return read_scalar(s, at);
}

json *notation_read(scope *s, const struct notation *notation, const char **at) {
    return notation->has_python ? read_value(s, notation, at, 0) : json_read_start(s, at, STRICT);
}
