#include "json.h"

#include "../words.h"

enum { DEEPEST = 64, LONGEST_KEY = 256, LARGEST_EXPONENT = 400 };

// Returns the next character, which is 0 at the end and after a fault.
static char peek(struct json place) {
    if (place.at && place.at < place.end) {
        return *place.at;
    }
    return 0;
}

static int take(struct json *place, char wanted) {
    if (peek(*place) != wanted) {
        return 0;
    }
    place->at++;
    return 1;
}

static int take_word(struct json *place, const char *word) {
    struct json after = *place;
    while (*word && take(&after, *word)) {
        word++;
    }
    *place = *word ? *place : after;
    return !*word;
}

static void take_space(struct json *place) {
    while (take(place, ' ') || take(place, '\n') || take(place, '\r') || take(place, '\t')) {
    }
}

// Appends the digits to `value`, and returns how many there were.
static int64_t take_digits(struct json *place, double *value) {
    int64_t count = 0;
    for (; peek(*place) >= '0' && peek(*place) <= '9'; count++) {
        *value = *value * 10 + (*place->at++ - '0');
    }
    return count;
}

static int take_number(struct json *place, double *digits, double *exponent) {
    double sign = take(place, '-') ? -1 : 1;
    int64_t decimals = 0;
    *digits = *exponent = 0;
    if (!(take(place, '0') || take_digits(place, digits))) {
        return 0;
    }
    if (take(place, '.')) {
        decimals = take_digits(place, digits);
        if (!decimals) {
            return 0;
        }
    }
    if (take(place, 'e') || take(place, 'E')) {
        double direction = !take(place, '+') && take(place, '-') ? -1 : 1;
        if (!take_digits(place, exponent)) {
            return 0;
        }
        *exponent *= direction;
    }
    *digits *= sign;
    *exponent -= (double)decimals;
    return 1;
}

static int32_t take_four_hex(struct json *place) {
    int32_t value = 0;
    for (int n = 0; n < 4; n++) {
        int letter = peek(*place) | 0x20;
        int is_digit = peek(*place) >= '0' && peek(*place) <= '9';
        if (!is_digit && (letter < 'a' || letter > 'f')) {
            return -1;
        }
        value = value * 16 + (is_digit ? letter - '0' : letter - 'a' + 10);
        place->at++;
    }
    return value;
}

// Takes what follows a backslash, and returns its code point or -1.
static int32_t take_escape(struct json *place) {
    for (const char *pair = "\"\"\\\\//b\bf\fn\nr\rt\t"; *pair; pair += 2) {
        if (take(place, pair[0])) {
            return (uint8_t)pair[1];
        }
    }
    int32_t first = take(place, 'u') ? take_four_hex(place) : -1;
    struct json after = *place;
    int32_t second = first >> 10 == 0x36 && take_word(&after, "\\u") ? take_four_hex(&after) : -1;
    if (second >> 10 != 0x37) {
        return first;
    }
    *place = after;
    return 0x10000 + ((first & 0x3FF) << 10) + (second & 0x3FF);
}

// Takes one byte or escape of a string, and returns how many bytes of UTF-8 it gave, or 0.
static int take_character(struct json *place, uint8_t bytes[4]) {
    if (!take(place, '\\')) {
        bytes[0] = (uint8_t)peek(*place);
        return bytes[0] >= ' ' && take(place, peek(*place));
    }
    int32_t code = take_escape(place);
    int count = (code >= 0) + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (int n = count - 1; n > 0; n--, code >>= 6) {
        bytes[n] = (uint8_t)(0x80 | (code & 0x3F));
    }
    bytes[0] = (uint8_t)(count > 1 ? 0xF00 >> count | code : code);
    return count;
}

static int take_string(struct json *place) {
    uint8_t unused[4];
    int is_whole = take(place, '"');
    while (is_whole && !take(place, '"')) {
        is_whole = take_character(place, unused);
    }
    return is_whole;
}

static int take_key(struct json *place) {
    take_space(place);
    int is_string = take_string(place);
    take_space(place);
    return is_string && take(place, ':');
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
static int take_value(struct json *place, int depth) {
    take_space(place);
    int is_object = take(place, '{');
    if (is_object || take(place, '[')) {
        char closing = is_object ? '}' : ']';
        take_space(place);
        if (depth == DEEPEST || take(place, closing)) {
            return depth < DEEPEST;
        }
        do {
            if ((is_object && !take_key(place)) || !take_value(place, depth + 1)) {
                return 0;
            }
            take_space(place);
        } while (take(place, ','));
        return take(place, closing);
    }
    if (peek(*place) == '"') {
        return take_string(place);
    }
    double unused[2];
    return take_word(place, "true") || take_word(place, "false") || take_word(place, "null") ||
           take_number(place, unused, unused + 1);
}

struct json json_read(const char *text, size_t size_bytes) {
    if (!text) {
        return (struct json){0};
    }
    struct json root = {text, text + size_bytes};
    take_word(&root, "\xEF\xBB\xBF");
    take_space(&root);
    struct json after = root;
    int is_whole = take_value(&after, 0);
    take_space(&after);
    return is_whole && after.at == after.end ? root : (struct json){0};
}

struct json json_first(struct json container) {
    int has_items = take(&container, '[') || take(&container, '{');
    take_space(&container);
    has_items = has_items && peek(container) != ']' && peek(container) != '}';
    return has_items ? container : (struct json){0};
}

struct json json_next(struct json item) {
    int has_more = take_value(&item, 0);
    take_space(&item);
    has_more = has_more && (take(&item, ',') || take(&item, ':'));
    take_space(&item);
    return has_more ? item : (struct json){0};
}

struct json json_member(struct json object, const char *key) {
    struct json found = {0};
    FOR_EACH_KEY(name, peek(object) == '{' ? object : (struct json){0}) {
        found = json_equals(name, key) ? json_next(name) : found; // As in Python, the last counts.
    }
    return found;
}

int json_is_set(struct json value) {
    return value.at && peek(value) != 'n' && peek(value) != 'f';
}

int json_equals(struct json value, const char *text) {
    char own[LONGEST_KEY];
    return json_text(value, own, sizeof own) && same_text(own, text);
}

int json_text(struct json value, char *text, size_t room) {
    size_t used = 0;
    text[0] = 0;
    if (!take(&value, '"')) {
        return 0;
    }
    while (!take(&value, '"')) {
        uint8_t bytes[4];
        size_t count = (size_t)take_character(&value, bytes);
        if (!count || !bytes[0] || used + count >= room) {
            return 0;
        }
        __builtin_memcpy(text + used, bytes, count);
        used += count;
        text[used] = 0;
    }
    return 1;
}

int json_number(struct json value, double *number) {
    double exponent = 0;
    if (!take_number(&value, number, &exponent) || __builtin_fabs(exponent) > LARGEST_EXPONENT) {
        return 0;
    }
    double power = 1;
    for (int n = (int)__builtin_fabs(exponent); n > 0; n--) {
        power *= 10;
    }
    *number = exponent < 0 ? *number / power : *number * power;
    return __builtin_isfinite(*number);
}

int json_whole(struct json value, uint32_t least, uint32_t most, uint32_t *number) {
    double read = 0;
    if (!json_number(value, &read) || read < least || read > most || read != (uint32_t)read) {
        return 0;
    }
    *number = (uint32_t)read;
    return 1;
}
