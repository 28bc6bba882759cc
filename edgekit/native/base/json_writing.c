// From JSON values to text.
#include "json.h"

static void append_escape(scope *s, builder *to, uint8_t byte) {
    static const char SPECIAL[] = "\"\\\b\f\n\r\t";
    const char *special = byte ? strchr(SPECIAL, byte) : NULL;
    if (special) {
        append_format(s, to, "\\%c", "\"\\bfnrt"[special - SPECIAL]);
    } else {
        append_format(s, to, "\\u%04x", byte);
    }
}

void append_quoted(scope *s, builder *to, const char *text) {
    const char *end = text + strlen(text);
    append(s, to, "\"");
    while (text < end) {
        const char *run = text;
        for (size_t length = 1; length; text += length) {
            bool is_plain = (uint8_t)*text >= ' ' && *text != '"' && *text != '\\';
            length = is_plain ? character_bytes(text, (size_t)(end - text)) : 0;
        }
        append_bytes(s, to, run, (size_t)(text - run));
        if (starts_with(text, NUL_CHARACTER)) {
            append_escape(s, to, 0);
            text += strlen(NUL_CHARACTER);
        } else if ((uint8_t)*text >= 0x80) {
            append(s, to, REPLACEMENT_CHARACTER);
            text++;
        } else if (*text) {
            append_escape(s, to, (uint8_t)*text++);
        }
    }
    append(s, to, "\"");
}

static void append_value(scope *s, builder *to, const json *value, bool is_spaced) {
    if (json_is(value, JSON_STRING)) {
        append_quoted(s, to, value->text);
        return;
    }
    if (!value || value->text) {
        append(s, to, value ? value->text : "null");
        return;
    }
    append(s, to, value->index ? "{" : "[");
    FOR_EACH(item, value) {
        append(s, to, !item_at ? "" : is_spaced ? ", " : ",");
        if (value->index) {
            append_quoted(s, to, json_key(value, item_at));
            append(s, to, is_spaced ? ": " : ":");
        }
        append_value(s, to, item, is_spaced);
    }
    append(s, to, value->index ? "}" : "]");
}

const char *json_write(scope *s, const json *value) {
    builder text = {0};
    append_value(s, &text, value, false);
    return built(&text);
}

const char *json_write_spaced(scope *s, const json *value) {
    builder text = {0};
    append_value(s, &text, value, true);
    return built(&text);
}
