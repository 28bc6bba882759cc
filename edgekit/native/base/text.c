#include "text.h"

void append_bytes(scope *s, builder *to, const void *bytes, size_t count) {
    RESERVE(s, to, count + 1);
    copy_bytes(to->items + to->count, bytes, count);
    to->count += count;
}

void append(scope *s, builder *to, const char *text) {
    append_bytes(s, to, text, strlen(text));
}

void append_character(scope *s, builder *to, uint32_t code_point) {
    static const uint8_t LEADS[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t count = code_point - 1 < 0x7F  ? 1
                   : code_point < 0x800   ? 2
                   : code_point < 0x10000 ? 3
                                          : 4;
    uint8_t bytes[4];
    for (size_t n = count - 1; n > 0; n--, code_point >>= 6) {
        bytes[n] = 0x80 | (code_point & 0x3F);
    }
    bytes[0] = LEADS[count] | code_point;
    append_bytes(s, to, bytes, count);
}

const char *built(const builder *from) {
    if (!from->items) {
        return "";
    }
    from->items[from->count] = 0;
    return from->items;
}

__attribute__((format(printf, 3, 0))) static void append_list(scope *s, builder *to,
                                                              const char *pattern, va_list values) {
    va_list again;
    va_copy(again, values);
    int count = vsnprintf(NULL, 0, pattern, again); // NOLINT(clang-analyzer-valist.Uninitialized)
    va_end(again);
    if (count < 0) {
        fail_with(s, (struct fault){EDGEKIT_OUT_OF_MEMORY, "A text is over 2 GB.", NULL});
    }
    RESERVE(s, to, (size_t)count + 1);
    to->count += (size_t)vsnprintf(to->items + to->count, (size_t)count + 1, pattern, values);
}

void append_format(scope *s, builder *to, const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    append_list(s, to, pattern, values);
    va_end(values);
}

const char *format_list(scope *s, const char *pattern, va_list values) {
    builder text = {0};
    append_list(s, &text, pattern, values);
    return built(&text);
}

const char *format(scope *s, const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    const char *text = format_list(s, pattern, values);
    va_end(values);
    return text;
}

const char *first_bytes(scope *s, const char *text, size_t count) {
    char *copy = NEW_ARRAY(s, char, count + 1);
    copy_bytes(copy, text, count);
    return copy;
}

const char *copied(scope *s, const char *text) {
    return first_bytes(s, text, strlen(text));
}

static bool continues_a_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

const char *shortened(scope *s, const char *text, size_t count) {
    size_t end = 0;
    while (text[end] && (continues_a_character(text[end]) || count--)) {
        end++;
    }
    return first_bytes(s, text, end);
}

const char *joined(scope *s, const string_list *texts, const char *separator) {
    builder text = {0};
    for (size_t n = 0; n < texts->count; n++) {
        append(s, &text, n ? separator : "");
        append(s, &text, texts->items[n]);
    }
    return built(&text);
}

const char *replaced(scope *s, const char *text, const char *old, const char *new) {
    builder result = {0};
    for (const char *at = *old ? strstr(text, old) : NULL; at; at = strstr(text, old)) {
        append_bytes(s, &result, text, (size_t)(at - text));
        append(s, &result, new);
        text = at + strlen(old);
    }
    append(s, &result, text);
    return built(&result);
}

const char *with_commas(scope *s, uint64_t count) {
    const char *text = "";
    for (; count >= 1000; count /= 1000) {
        text = format(s, ",%03u%s", (unsigned)(count % 1000), text);
    }
    return format(s, "%u%s", (unsigned)count, text);
}

bool ends_with(const char *text, const char *end) {
    size_t length = strlen(text);
    return length >= strlen(end) && !strcmp(text + length - strlen(end), end);
}

bool is_among(const char *text, const char *const *words, size_t count) {
    while (count && !equal(text, words[count - 1])) {
        count--;
    }
    return count > 0;
}

uint32_t next_character(const char **at) {
    uint8_t lead = (uint8_t)*(*at)++;
    uint32_t code_point = lead & (lead < 0x80 ? 0x7F : lead < 0xE0 ? 0x1F : lead < 0xF0 ? 0xF : 7);
    while (lead >= 0x80 && continues_a_character(**at)) {
        code_point = code_point << 6 | (*(*at)++ & 0x3F);
    }
    return code_point;
}

size_t character_bytes(const void *bytes, size_t count) {
    static const uint32_t LEAST[] = {0, 0, 0x80, 0x800, 0x10000};
    const char *text = bytes;
    uint8_t lead = count ? (uint8_t)text[0] : 0xFF;
    if (lead < 0x80) {
        return 1;
    }
    size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    if (lead < 0xC0 || lead > 0xF4 || length > count) {
        return 0;
    }
    uint32_t code_point = lead & 0x7F >> length;
    for (size_t n = 1; n < length; n++) {
        if (!continues_a_character(text[n])) {
            return 0;
        }
        code_point = code_point << 6 | (text[n] & 0x3F);
    }
    bool is_surrogate = code_point >> 11 == 0xD800 >> 11;
    return code_point < LEAST[length] || code_point > 0x10FFFF || is_surrogate ? 0 : length;
}

size_t character_count(const char *text) {
    size_t count = 0;
    for (; *text; text++) {
        count += !continues_a_character(*text);
    }
    return count;
}

bool is_space(uint32_t code_point) {
    static const uint32_t RANGES[][2] = {
        {9, 13},          {28, 32},         {0x85, 0x85},     {0xA0, 0xA0},     {0x1680, 0x1680},
        {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000},
    };
    for (size_t n = 0; n < COUNT_OF(RANGES) && code_point >= RANGES[n][0]; n++) {
        if (code_point <= RANGES[n][1]) {
            return true;
        }
    }
    return false;
}

const char *after_spaces(const char *text) {
    for (const char *next = text; *next && is_space(next_character(&next));) {
        text = next;
    }
    return text;
}

size_t before_spaces(const char *text, size_t count) {
    while (count) {
        size_t start = count - 1;
        while (start && continues_a_character(text[start])) {
            start--;
        }
        if (!is_space(next_character(&(const char *){text + start}))) {
            break;
        }
        count = start;
    }
    return count;
}
