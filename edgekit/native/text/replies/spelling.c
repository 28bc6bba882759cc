#include "spelling.h"

// Every token is decoded with all that leads and is pending, so neither may grow with the reply.
// Real text ends a character long before.
enum { MOST_LEADING_TOKENS = 64, MOST_PENDING_TOKENS = 256 };

struct decoding {
    // The text of some tokens after the lead, and on their own.
    const char *following, *alone;
};

static struct decoding decoding_of(scope *s, const struct detokenizer *detokenizer, id_list ids) {
    id_list lists[] = {{0}, ids};
    PUSH_ALL(s, &lists[0], detokenizer->lead.items, detokenizer->lead.count);
    PUSH_ALL(s, &lists[0], ids.items, ids.count);
    string_list texts = detokenize_each(s, lists, COUNT_OF(lists));
    // A stray byte spoils a whole run of byte tokens, and so may change the lead's text.
    bool keeps_lead = starts_with(texts.items[0], built(&detokenizer->lead_text));
    const char *alone = texts.items[1];
    return (struct decoding){keeps_lead ? texts.items[0] + detokenizer->lead_text.count : alone,
                             alone};
}

static void extend_lead(scope *s, struct detokenizer *detokenizer, id_list ids, const char *text) {
    PUSH_ALL(s, &detokenizer->lead, ids.items, ids.count);
    append(s, &detokenizer->lead_text, text);
}

struct detokenizer new_detokenizer(scope *s, id_list lead) {
    struct detokenizer detokenizer = {.pending.arena = s->arena};
    extend_lead(s, &detokenizer, lead, lead.count ? detokenize(s, lead.items, lead.count) : "");
    return detokenizer;
}

const char *decoded_piece(scope *s, struct detokenizer *detokenizer, int32_t token) {
    id_list ids = {0};
    PUSH_ALL(s, &ids, detokenizer->pending.items, detokenizer->pending.count);
    PUSH(s, &ids, token);
    struct decoding text = decoding_of(s, detokenizer, ids);
    bool is_whole = *text.following && !ends_with(text.following, REPLACEMENT_CHARACTER);
    if (!is_whole && ids.count < MOST_PENDING_TOKENS) {
        PUSH(s, &detokenizer->pending, token);
        return "";
    }
    if (*text.alone) {
        detokenizer->lead.count = detokenizer->lead_text.count = 0;
        extend_lead(s, detokenizer, ids, text.alone);
    } else if (detokenizer->lead.count < MOST_LEADING_TOKENS) {
        extend_lead(s, detokenizer, ids, text.following);
    }
    detokenizer->pending.count = 0;
    return text.following;
}

const char *decoded_rest(scope *s, const struct detokenizer *detokenizer) {
    if (!detokenizer->pending.count) {
        return "";
    }
    const char *text = decoding_of(s, detokenizer, detokenizer->pending).following;
    size_t length = strlen(text);
    size_t step = strlen(REPLACEMENT_CHARACTER);
    while (length >= step && starts_with(text + length - step, REPLACEMENT_CHARACTER)) {
        length -= step;
    }
    return first_bytes(s, text, length);
}

// Counts the first bytes of a character that is not whole, as far as they are sound.
static size_t begun_bytes(const char *bytes, size_t count) {
    for (count = MIN(count, 3); count; count--) {
        // Every sound start of a character can go on with one of these two.
        uint8_t low[] = {0x80, 0x80, 0x80, 0x80};
        uint8_t high[] = {0xBF, 0xBF, 0xBF, 0xBF};
        memcpy(low, bytes, count);
        memcpy(high, bytes, count);
        if (character_bytes(low, sizeof low) || character_bytes(high, sizeof high)) {
            break;
        }
    }
    return count;
}

const char *exact_piece(scope *s, struct split_character *held, struct token_bytes added) {
    builder bytes = {0};
    append_bytes(s, &bytes, held->bytes, held->count);
    append_bytes(s, &bytes, added.bytes, added.count);
    held->count = 0;
    builder text = {0};
    for (size_t offset = 0; offset < bytes.count;) {
        const char *at = bytes.items + offset;
        size_t left = bytes.count - offset;
        size_t whole = character_bytes(at, left);
        size_t begun = whole ? 0 : begun_bytes(at, left);
        if (whole) {
            append(s, &text, *at ? first_bytes(s, at, whole) : NUL_CHARACTER);
        } else if (begun == left) {
            memcpy(held->bytes, at, held->count = left);
        } else {
            append(s, &text, REPLACEMENT_CHARACTER);
        }
        offset += MAX(whole + begun, 1);
    }
    return built(&text);
}
