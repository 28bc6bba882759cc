// A reply's text leaves out special tokens. Those that a stop string spells pass through here as a
// mark each, which is matched and never shown.
#include "stops.h"

// No UTF-8 has these bytes. A mark is its token's id in octal, between its own first and last byte.
enum { MARK_START = 0xF5, MARK_END = 0xF6, MARK_ZERO = 0xF8 };

enum { LONGEST_STOP_BYTES = 1024, MOST_STOP_BYTES = 1 << 16 };

// A stop string is followed byte by byte, in the way of Knuth, Morris and Pratt.
struct stop {
    const char *text;
    // For each number of matched bytes, how many of them still match at a later start.
    size_t *fallbacks;
    size_t matched;
};

static const char *mark_of(scope *s, int32_t token) {
    builder mark = {0};
    append_format(s, &mark, "%c%o%c", MARK_START, (unsigned)token, MARK_END);
    for (size_t n = 1; n + 1 < mark.count; n++) {
        mark.items[n] = (char)(mark.items[n] - '0' + MARK_ZERO);
    }
    return built(&mark);
}

static const char *without_marks(scope *s, const builder *text, size_t start, size_t end) {
    builder plain = {0};
    for (size_t n = start; n < end; n++) {
        append_bytes(s, &plain, text->items + n, (uint8_t)text->items[n] < MARK_START);
    }
    return built(&plain);
}

static size_t matched_after(const struct stop *stop, size_t matched, char byte) {
    while (matched && stop->text[matched] != byte) {
        matched = stop->fallbacks[matched];
    }
    return matched + (stop->text[matched] == byte);
}

static struct stop new_stop(scope *s, const char *text) {
    size_t length = strlen(text);
    struct stop stop = {copied(s, text), NEW_ARRAY(s, size_t, length + 1), 0};
    for (size_t n = 1; n < length; n++) {
        stop.fallbacks[n + 1] = matched_after(&stop, stop.fallbacks[n], text[n]);
    }
    return stop;
}

typedef LIST(struct added_token) token_list;

static int longest_first(const void *one, const void *other) {
    size_t first = strlen(((const struct added_token *)one)->spelling);
    size_t second = strlen(((const struct added_token *)other)->spelling);
    return (first < second) - (first > second);
}

static token_list special_tokens_in(scope *s, const char *text, const struct tokenizer *tokenizer) {
    token_list named = {0};
    for (size_t n = 0; n < tokenizer->added_tokens.count; n++) {
        struct added_token token = tokenizer->added_tokens.items[n];
        if (token.is_special && strstr(text, token.spelling)) {
            PUSH(s, &named, token);
        }
    }
    if (named.count) {
        qsort(named.items, named.count, sizeof *named.items, longest_first);
    }
    return named;
}

struct stop_finder new_stop_finder(scope *s, const string_list *stops,
                                   const struct tokenizer *tokenizer) {
    struct stop_finder finder = {.text.arena = s->arena};
    size_t size_bytes = 0;
    for (size_t n = 0; n < stops->count; n++) {
        const char *marked = stops->items[n];
        size_bytes += strlen(marked);
        if (strlen(marked) > LONGEST_STOP_BYTES || size_bytes > MOST_STOP_BYTES) {
            refuse(s, "A stop string may have %s bytes, and all of them together %s.",
                   with_commas(s, LONGEST_STOP_BYTES), with_commas(s, MOST_STOP_BYTES));
        }
        PUSH(s, &finder.stops, new_stop(s, marked));
        token_list named = special_tokens_in(s, marked, tokenizer);
        for (size_t k = 0; k < named.count; k++) {
            marked = replaced(s, marked, named.items[k].spelling, mark_of(s, named.items[k].id));
            PUSH(s, &finder.named_tokens, named.items[k].id);
        }
        if (named.count) {
            PUSH(s, &finder.stops, new_stop(s, marked));
        }
    }
    return finder;
}

static bool is_named(const struct stop_finder *finder, int32_t token) {
    for (size_t n = 0; n < finder->named_tokens.count; n++) {
        if (finder->named_tokens.items[n] == token) {
            return true;
        }
    }
    return false;
}

// Reads a text from `start` on, as far as a whole match. Returns where the match so far begins.
static size_t follow(struct stop *stop, const builder *text, size_t start) {
    for (; start < text->count && stop->text[stop->matched]; start++) {
        stop->matched = matched_after(stop, stop->matched, text->items[start]);
    }
    return start - stop->matched;
}

const char *text_before_stop(scope *s, struct stop_finder *finder, const char *piece,
                             int32_t token) {
    if (finder->has_stopped || !finder->stops.count) {
        return finder->has_stopped ? "" : piece;
    }
    size_t known = finder->text.count;
    append(s, &finder->text, piece);
    append(s, &finder->text, is_named(finder, token) ? mark_of(s, token) : "");
    size_t first_begun = finder->text.count;
    size_t first_whole = SIZE_MAX;
    for (size_t n = 0; n < finder->stops.count; n++) {
        struct stop *stop = &finder->stops.items[n];
        size_t start = follow(stop, &finder->text, known);
        first_begun = MIN(first_begun, start);
        first_whole = stop->text[stop->matched] ? first_whole : MIN(first_whole, start);
    }
    size_t start = finder->released;
    finder->has_stopped = first_whole != SIZE_MAX;
    finder->released = finder->has_stopped ? first_whole : first_begun;
    return without_marks(s, &finder->text, start, finder->released);
}

const char *held_for_stops(scope *s, const struct stop_finder *finder) {
    return finder->has_stopped
               ? ""
               : without_marks(s, &finder->text, finder->released, finder->text.count);
}
