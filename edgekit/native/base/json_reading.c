// From text to JSON values, as RFC 8259 defines them.
#include "json.h"

struct source {
    const char *start, *at, *end;
    struct json_rules rules;
    size_t depth, values;
};

_Noreturn static void expected(scope *s, const struct source *from, const char *what) {
    refuse(s, "%s is not valid JSON: expected %s at byte %zu.", from->rules.name, what,
           (size_t)(from->at - from->start));
}

static char peek(const struct source *from) {
    return (char)(from->at < from->end ? *from->at : '\0');
}

static bool take(struct source *from, const char *word) {
    size_t length = strlen(word);
    bool is_next = length <= (size_t)(from->end - from->at) && !memcmp(from->at, word, length);
    from->at += is_next ? length : 0;
    return is_next;
}

static void skip_spaces(struct source *from) {
    while (peek(from) && strchr(" \t\r\n", peek(from))) {
        from->at++;
    }
}

static bool take_mark(struct source *from, const char *mark) {
    skip_spaces(from);
    return take(from, mark);
}

static void read_digits(scope *s, struct source *from) {
    const char *first = from->at;
    while (peek(from) >= '0' && peek(from) <= '9') {
        from->at++;
    }
    if (from->at == first) {
        expected(s, from, "a value");
    }
}

static json *read_number(scope *s, struct source *from) {
    const char *first = from->at;
    take(from, "-");
    if (!take(from, "0")) {
        read_digits(s, from);
    }
    const char *after_whole = from->at;
    if (take(from, ".")) {
        read_digits(s, from);
    }
    if (take(from, "e") || take(from, "E")) {
        (void)(take(from, "+") || take(from, "-"));
        read_digits(s, from);
    }
    json *number = NEW(s, json);
    *number = (json){.kind = JSON_NUMBER, .text = first_bytes(s, first, from->at - first)};
    if (from->rules.is_strict && from->at != after_whole &&
        !__builtin_isfinite(json_double(number, 0))) {
        refuse(s, "%s is not valid JSON: %s is not a finite number.", from->rules.name,
               shortened(s, number->text, 40));
    }
    return number;
}

static uint32_t read_four_hex(scope *s, struct source *from) {
    static const char DIGITS[] = "0123456789abcdef";
    uint32_t unit = 0;
    for (size_t n = 0; n < 4; n++, from->at++) {
        char digit = peek(from);
        const char *found = digit >= '0' ? strchr(DIGITS, digit | 0x20) : NULL;
        if (!found) {
            expected(s, from, "four hexadecimal digits");
        }
        unit = unit << 4 | (uint32_t)(found - DIGITS);
    }
    return unit;
}

_Noreturn static void refuse_character(scope *s, const builder *before) {
    refuse(s, "The text is not valid Unicode at character %zu. Pass it as UTF-8.",
           character_count(built(before)));
}

static void read_escape(scope *s, struct source *from, builder *text) {
    static const char LETTERS[] = "\"\\/bfnrt";
    const char *letter = peek(from) ? strchr(LETTERS, peek(from)) : NULL;
    if (letter) {
        append_bytes(s, text, &"\"\\/\b\f\n\r\t"[letter - LETTERS], 1);
        from->at++;
        return;
    }
    if (!take(from, "u")) {
        expected(s, from, "an escape");
    }
    uint32_t unit = read_four_hex(s, from);
    if (unit >> 11 == 0xD800 >> 11) {
        uint32_t low = unit < 0xDC00 && take(from, "\\u") ? read_four_hex(s, from) : 0;
        if (low >> 10 != 0xDC00 >> 10) {
            refuse_character(s, text);
        }
        unit = 0x10000 + ((unit & 0x3FF) << 10 | (low & 0x3FF));
    }
    append_character(s, text, unit);
}

// Returns the length of the next character if it stands for itself in a string, or else 0.
static size_t plain_bytes(const struct source *from) {
    uint8_t byte = (uint8_t)peek(from);
    if (byte < 0x80) {
        return byte >= ' ' && byte != '"' && byte != '\\';
    }
    return character_bytes(from->at, (size_t)(from->end - from->at));
}

// The opening quote has been taken.
static const char *read_string(scope *s, struct source *from) {
    builder text = {0};
    for (;;) {
        const char *run = from->at;
        for (size_t length = plain_bytes(from); length; length = plain_bytes(from)) {
            from->at += length;
        }
        append_bytes(s, &text, run, (size_t)(from->at - run));
        if (take(from, "\"")) {
            return built(&text);
        }
        if (take(from, "\\")) {
            read_escape(s, from, &text);
        } else if ((uint8_t)peek(from) >= 0x80) {
            refuse_character(s, &text);
        } else {
            expected(s, from, "the end of a string");
        }
    }
}

static json *read_value(scope *s, struct source *from);

static void read_member(scope *s, struct source *from, json *object) {
    if (!take_mark(from, "\"")) {
        expected(s, from, "a key in double quotes");
    }
    const char *key = read_string(s, from);
    if (!take_mark(from, ":")) {
        expected(s, from, "a colon");
    }
    if (from->rules.is_strict && json_get(object, key)) {
        refuse(s, "%s is not valid JSON: the key '%s' comes twice.", from->rules.name,
               shortened(s, key, 80));
    }
    json_set(s, object, key, read_value(s, from));
}

static json *read_container(scope *s, struct source *from, json *container, const char *closing) {
    if (++from->depth > MOST_JSON_DEPTH) {
        refuse(s, "%s is nested more than %d levels deep.", from->rules.name, MOST_JSON_DEPTH);
    }
    while (!take_mark(from, closing)) {
        if (container->count && !take_mark(from, ",")) {
            expected(s, from, format(s, "a comma or %s", closing));
        }
        if (container->kind == JSON_OBJECT) {
            read_member(s, from, container);
        } else {
            json_push(s, container, read_value(s, from));
        }
    }
    from->depth--;
    return container;
}

static json *read_value(scope *s, struct source *from) {
    if (from->rules.most_values && ++from->values > from->rules.most_values) {
        refuse(s, "%s has more than %s JSON values.", from->rules.name,
               with_commas(s, from->rules.most_values));
    }
    if (take_mark(from, "\"")) {
        return json_string(s, read_string(s, from));
    }
    if (take(from, "{")) {
        return read_container(s, from, json_object(s), "}");
    }
    if (take(from, "[")) {
        return read_container(s, from, json_array(s), "]");
    }
    if (take(from, "null")) {
        return json_null(s);
    }
    bool is_true = take(from, "true");
    return is_true || take(from, "false") ? json_bool(s, is_true) : read_number(s, from);
}

json *json_read(scope *s, const char *text, size_t size_bytes, struct json_rules rules) {
    struct source from = {.start = text, .at = text, .end = text + size_bytes, .rules = rules};
    take(&from, "\xEF\xBB\xBF"); // A byte order mark.
    json *value = read_value(s, &from);
    skip_spaces(&from);
    if (from.at != from.end) {
        expected(s, &from, "the end");
    }
    return value;
}

json *json_read_start(scope *s, const char **at, struct json_rules rules) {
    struct source from = {.start = *at, .at = *at, .end = *at + strlen(*at), .rules = rules};
    json *value = read_value(s, &from);
    *at = from.at;
    return value;
}
