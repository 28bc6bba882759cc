#include "string_sets.h"

#define PYTHON_ESCAPE                                                                              \
    "\\\\([\"'\\\\nrt]|x[0-9a-f]{2}|u([0-9a-ce-f][0-9a-f]|d[0-7])[0-9a-f]{2}"                      \
    "|U00(0[1-9a-f]|10)[0-9a-f]{4})"

const char *either_text(scope *s, const string_list *texts) {
    string_list literals = {0};
    for (size_t n = 0; n < texts->count; n++) {
        PUSH(s, &literals, quoted(s, texts->items[n]));
    }
    return either(s, &literals);
}

const char *strings_unescaped(scope *s, const struct string_set *strings) {
    if (strings->listed.count) {
        return either_text(s, &strings->listed);
    }
    string_list all = {0};
    bool has_lengths = strings->least || strings->most != NO_MOST;
    const char *count = times(s, strings->least, strings->most);
    PUSH(s, &all, has_lengths ? format(s, "/(?s:.%s)/", count) : ANY_TEXT);
    PUSH_ALL(s, &all, strings->searches.items, strings->searches.count);
    return joined(s, &all, " & ");
}

// Writes each character of some JSON that is not printable ASCII as its number.
static const char *in_ascii(scope *s, const char *text) {
    builder ascii = {0};
    while (*text) {
        uint32_t point = next_character(&text);
        if (point > 0xFFFF) {
            append_format(s, &ascii, "\\u%04x", 0xD7C0 + (point >> 10));
            point = 0xDC00 + (point & 0x3FF);
        }
        append_format(s, &ascii, point < 0x7F ? "%c" : "\\u%04x", point);
    }
    return built(&ascii);
}

const char *strings_in_json(scope *s, const struct string_set *strings, struct grammar *grammar,
                            bool with_escapes) {
    string_list spellings = {0};
    for (size_t n = 0; n < strings->listed.count; n++) {
        const char *plain = json_write(s, json_string(s, strings->listed.items[n]));
        PUSH(s, &spellings, plain);
        PUSH(s, &spellings, with_escapes ? in_ascii(s, plain) : plain);
    }
    if (spellings.count) {
        return grammar_terminal(s, grammar, either_text(s, &spellings));
    }
    json *patterns = json_array(s);
    for (size_t n = 0; n < strings->patterns.count; n++) {
        const json *pattern = json_string(s, strings->patterns.items[n]);
        json_push(s, patterns, JSON_OBJECT_OF(s, {"pattern", pattern}));
    }
    const json *schema = JSON_OBJECT_OF(
        s, {"type", json_string(s, "string")}, {"minLength", json_integer(s, strings->least)},
        {"maxLength", strings->most == NO_MOST ? NULL : json_integer(s, strings->most)},
        {"allOf", patterns->count ? patterns : NULL});
    const json *options =
        JSON_OBJECT_OF(s, {"json_allow_general_unicode_escapes", json_bool(s, with_escapes)});
    return grammar_rule(s, grammar, json_value(s, schema, options));
}

// Python writes controls, spaces, marks of formatting and private characters as their numbers.
static bool is_printable(uint32_t point) {
    static const uint32_t HIDDEN[][2] = {
        {0, 0x1F},        {0x7F, 0xA0},     {0xAD, 0xAD},       {0x1680, 0x1680},
        {0x2000, 0x200F}, {0x2028, 0x202F}, {0x205F, 0x206F},   {0x3000, 0x3000},
        {0xE000, 0xF8FF}, {0xFEFF, 0xFEFF}, {0xE0000, 0xE00FF}, {0xF0000, 0x10FFFF},
    };
    for (size_t n = 0; n < COUNT_OF(HIDDEN); n++) {
        if (point >= HIDDEN[n][0] && point <= HIDDEN[n][1]) {
            return false;
        }
    }
    return true;
}

static const char *in_python(scope *s, const char *text, char quote) {
    builder spelled = {0};
    while (*text) {
        const char escaped[] = {'\n', '\r', '\t', '\\', quote, 0};
        const char letters[] = {'n', 'r', 't', '\\', quote};
        const char *found = strchr(escaped, *text);
        uint32_t point = next_character(&text);
        if (found) {
            append_format(s, &spelled, "\\%c", letters[found - escaped]);
        } else if (is_printable(point)) {
            append_character(s, &spelled, point);
        } else if (point <= 0xFFFF) {
            append_format(s, &spelled, point <= 0xFF ? "\\x%02x" : "\\u%04x", point);
        } else {
            append_format(s, &spelled, "\\U%08x", point);
        }
    }
    return format(s, "%c%s%c", quote, built(&spelled), quote);
}

const char *strings_in_python(scope *s, const struct string_set *strings, struct grammar *grammar,
                              char quote) {
    string_list spellings = {0};
    for (size_t n = 0; n < strings->listed.count; n++) {
        PUSH(s, &spellings, in_python(s, strings->listed.items[n], quote));
    }
    if (spellings.count) {
        return grammar_terminal(s, grammar, either_text(s, &spellings));
    }
    const char *plain = format(s, "[^%c\\\\\\x00-\\x1f]", quote);
    const char *count = times(s, strings->least, strings->most);
    // A pattern cannot see through an escape.
    const char *content = strings->patterns.count
                              ? format(s, "(%s) & /%s*/", strings_unescaped(s, strings), plain)
                              : format(s, "/(%s|" PYTHON_ESCAPE ")%s/", plain, count);
    const char *mark = first_bytes(s, &quote, 1);
    return grammar_around(s, grammar, mark, content, mark);
}
