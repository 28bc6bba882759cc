#include "keys.h"

// Keys and brackets are never changed once they are made, so a trial can build on them.
struct key {
    struct stretch text;
    const struct key *earlier;
};

struct bracket {
    bool is_object;
    const struct key *keys;
    const struct bracket *outer;
};

// Where a text of JSON has got to.
struct place {
    struct reply_parts parts;
    size_t offset;
    const struct bracket *open;
    size_t string_start;
    bool is_in_string, is_escaped, expects_key, has_repeat;
};

struct key_guard {
    const struct vocabulary *vocabulary;
    bool in_answer, in_calls;
    // Only ASCII has a meaning here, so the text may end inside a character.
    builder text;
    struct place place;
};

static bool is_in_key(const struct place *place) {
    return place->is_in_string && place->expects_key && place->open && place->open->is_object;
}

// Says whether the open object has the key that is being read, or else one that begins so.
static bool has_key(const struct place *place, const char *text, bool is_whole) {
    size_t length = place->offset - place->string_start;
    for (const struct key *key = place->open->keys; key; key = key->earlier) {
        size_t known = key->text.end - key->text.start;
        if ((is_whole ? known == length : known >= length) &&
            !memcmp(text + key->text.start, text + place->string_start, length)) {
            return true;
        }
    }
    return false;
}

static void open_bracket(scope *s, struct place *place, struct bracket bracket) {
    struct bracket *made = NEW(s, struct bracket);
    *made = bracket;
    place->open = made;
}

static void end_string(scope *s, struct place *place, const char *text) {
    if (is_in_key(place)) {
        place->has_repeat = place->has_repeat || has_key(place, text, true);
        struct key *key = NEW(s, struct key);
        *key = (struct key){{place->string_start, place->offset}, place->open->keys};
        open_bracket(s, place, (struct bracket){true, key, place->open->outer});
    }
    place->is_in_string = place->expects_key = false;
}

static void read_byte(scope *s, struct place *place, const char *text) {
    char byte = text[place->offset];
    if (place->is_in_string) {
        if (byte == '"' && !place->is_escaped) {
            end_string(s, place, text);
        }
        place->is_escaped = byte == '\\' && !place->is_escaped;
    } else if (byte == '"') {
        place->is_in_string = true;
        place->string_start = place->offset + 1;
    } else if (byte == '{' || byte == '[') {
        open_bracket(s, place, (struct bracket){byte == '{', NULL, place->open});
        place->expects_key = true;
    } else if ((byte == '}' || byte == ']') && place->open) {
        place->open = place->open->outer;
    } else if (byte == ',') {
        place->expects_key = true;
    }
}

// Adds bytes to the guard's text, and moves a place through whatever of them is JSON.
static void read_bytes(scope *s, struct key_guard *guard, struct place *place,
                       struct token_bytes added) {
    for (size_t n = 0; n < added.count; n++) {
        append(s, &guard->text, added.bytes[n] ? (char[]){(char)added.bytes[n], 0} : NUL_CHARACTER);
    }
    split_reply(&place->parts, &guard->text);
    bool has_calls = place->parts.stage == IN_CALLS;
    if (has_calls ? guard->in_calls : guard->in_answer) {
        struct stretch part = has_calls ? place->parts.calls : place->parts.answer;
        for (place->offset = MAX(place->offset, part.start); place->offset < part.end;
             place->offset++) {
            read_byte(s, place, guard->text.items);
        }
    }
}

// Says whether a token, or the text that it forces, would end a key that its object has.
static bool would_repeat(scope *s, void *context, struct constraint *constraint, int32_t token) {
    struct key_guard *guard = context;
    struct place trial = guard->place;
    size_t length = guard->text.count;
    read_bytes(s, guard, &trial, bytes_of_token(guard->vocabulary, token));
    if (is_in_key(&trial) && trial.offset > trial.string_start &&
        has_key(&trial, guard->text.items, false)) {
        read_bytes(s, guard, &trial, forced_after(s, constraint, token));
    }
    guard->text.count = length;
    return trial.has_repeat;
}

static void note_token(scope *s, void *context, int32_t token) {
    struct key_guard *guard = context;
    read_bytes(IN_ARENA(s, guard->text.arena), guard, &guard->place,
               bytes_of_token(guard->vocabulary, token));
    guard->place.has_repeat = false;
}

struct token_guard guard_of_keys(scope *s, const struct vocabulary *vocabulary,
                                 struct reply_parts parts, bool in_answer, bool in_calls) {
    struct key_guard *guard = NEW(s, struct key_guard);
    *guard = (struct key_guard){vocabulary, in_answer, in_calls, .text.arena = s->arena,
                                .place.parts = parts};
    return (struct token_guard){guard, would_repeat, note_token};
}
