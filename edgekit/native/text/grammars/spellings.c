#include "spellings.h"

#include "text/questions.h"
#include "text/scanning.h"

// What a tokenizer's decoder does to each token's name.
struct decoding {
    bool is_byte_level, has_byte_fallback;
    // What a name has in the place of a space.
    const char *space;
};

static struct token_bytes bytes_in(const builder *from) {
    return (struct token_bytes){(const uint8_t *)built(from), from->count};
}

struct token_bytes bytes_of_string(scope *s, const char *text) {
    builder bytes = {0};
    RESERVE(s, &bytes, strlen(text) + 1);
    while (*text) {
        bool is_nul = starts_with(text, NUL_CHARACTER);
        PUSH(s, &bytes, is_nul ? '\0' : *text);
        text += is_nul ? strlen(NUL_CHARACTER) : 1;
    }
    return bytes_in(&bytes);
}

// The depth is that of JSON.
static void read_decoder(const json *decoder, struct decoding *decoding) {
    const char *type = json_text(json_get(decoder, "type"));
    const char *old = json_text(json_get(json_get(decoder, "pattern"), "String"));
    decoding->is_byte_level |= equal(type, "ByteLevel");
    decoding->has_byte_fallback |= equal(type, "ByteFallback");
    if (old && equal(type, "Replace") && equal(json_text(json_get(decoder, "content")), " ")) {
        decoding->space = old;
    }
    FOR_EACH(inner, json_get(decoder, "decoders")) {
        read_decoder(inner, decoding);
    }
}

// A byte-level name has each printable byte of Latin-1 as itself, and the others in their order
// from U+0100 on. Returns -1 for a character that stands for no byte.
static int byte_named(uint32_t character) {
    static const struct {
        uint32_t first, last, first_byte;
    } RUNS[] = {{'!', '~', '!'},   {0xA1, 0xAC, 0xA1},   {0xAE, 0xFF, 0xAE},
                {0x100, 0x120, 0}, {0x121, 0x142, 0x7F}, {0x143, 0x143, 0xAD}};
    for (size_t n = 0; n < COUNT_OF(RUNS); n++) {
        if (RUNS[n].first <= character && character <= RUNS[n].last) {
            return (int)(character - RUNS[n].first + RUNS[n].first_byte);
        }
    }
    return -1;
}

static struct token_bytes of_byte_level_name(scope *s, const char *name) {
    builder bytes = {0};
    RESERVE(s, &bytes, strlen(name) + 1);
    for (const char *at = name; *at;) {
        int byte = byte_named(next_character(&at));
        if (byte < 0) { // An added token may be spelled as it is.
            return bytes_of_string(s, name);
        }
        PUSH(s, &bytes, (char)byte);
    }
    return bytes_in(&bytes);
}

// Returns the byte of a name such as <0x0A>, or -1.
static int fallback_byte(const char *name) {
    bool is_byte = starts_with(name, "<0x") && hex_number(name + 3, 2) >= 0 && equal(name + 5, ">");
    return is_byte ? (int)hex_number(name + 3, 2) : -1;
}

static struct token_bytes of_name(scope *s, scope *kept, const struct decoding *decoding,
                                  const char *name) {
    if (!decoding->has_byte_fallback) {
        return of_byte_level_name(kept, name);
    }
    if (fallback_byte(name) < 0) {
        return bytes_of_string(kept, replaced(s, name, decoding->space, " "));
    }
    uint8_t *byte = NEW(kept, uint8_t);
    *byte = (uint8_t)fallback_byte(name);
    return (struct token_bytes){byte, 1};
}

struct token_bytes *bytes_of_tokens(scope *s, scope *kept, size_t count) {
    const json *answer = ask(s, JSON_OBJECT_OF(s, {"ask", json_string(s, "vocabulary")}));
    struct decoding decoding = {.space = " "};
    read_decoder(json_get(answer, "decoder"), &decoding);
    if (!decoding.is_byte_level && !decoding.has_byte_fallback) {
        const char *error = json_text(json_get(answer, "error"));
        refuse(s, "This model's tokenizer cannot follow a grammar: %s.",
               error ? error : "its decoder is neither ByteLevel nor ByteFallback");
    }
    const json *names = json_get(answer, "tokens");
    struct token_bytes *tokens = NEW_ARRAY(kept, struct token_bytes, count);
    for (size_t token = 0; token < count; token++) {
        const char *name = json_text(json_at(names, token));
        tokens[token] = name ? of_name(s, kept, &decoding, name) : (struct token_bytes){0};
    }
    return tokens;
}

static int compare_spellings(const void *first, const void *second) {
    const struct spelling *one = first;
    const struct spelling *other = second;
    size_t shorter = MIN(one->spelled.count, other->spelled.count);
    int order = memcmp(one->spelled.bytes, other->spelled.bytes, shorter);
    if (!order) {
        order = (one->spelled.count > shorter) - (other->spelled.count > shorter);
    }
    return order ? order : one->token - other->token;
}

void sort_spellings(spelling_list *spellings) {
    if (spellings->count) {
        qsort(spellings->items, spellings->count, sizeof *spellings->items, compare_spellings);
    }
}

// Among spellings that share their first `depth` bytes, finds the first whose next is `byte` or
// more.
static size_t first_from(const spelling_list *sorted, size_t low, size_t high, size_t depth,
                         unsigned byte) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        struct token_bytes spelled = sorted->items[middle].spelled;
        if (spelled.count > depth && spelled.bytes[depth] >= byte) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

const struct spelling *longest_spelling(const spelling_list *sorted, struct token_bytes text) {
    const struct spelling *longest = NULL;
    size_t low = 0;
    size_t high = sorted->count;
    for (size_t depth = 0; depth < text.count && low < high; depth++) {
        low = first_from(sorted, low, high, depth, text.bytes[depth]);
        high = first_from(sorted, low, high, depth, text.bytes[depth] + 1U);
        size_t first_longer = first_from(sorted, low, high, depth + 1, 0);
        longest = first_longer > low ? &sorted->items[first_longer - 1] : longest;
    }
    return longest;
}
