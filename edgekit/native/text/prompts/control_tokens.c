#include "control_tokens.h"

#include "platform/platform.h"

enum { LITERAL_MARK = 0x10F7FF, FIRST_STAND_IN = 0x10F800, STAND_INS = 2046 };

struct control_tokens {
    const struct tokenizer *tokenizer;
    struct phrases phrases;
    // The same, in the order of their ids.
    LIST(struct phrase) by_id;
    // The characters that begin them, in rising order. Each has the stand-in of its position.
    LIST(uint32_t) firsts;
    // This is in the other spellings by which a second tokenizer knows them.
    uint64_t secret;
};

// Says for each added token whether the markup spells it, even inside another.
static const bool *spelled_by(scope *s, const struct tokenizer *tokenizer, const char *markup) {
    struct phrases added = {0};
    for (size_t n = 0; n < tokenizer->added_tokens.count; n++) {
        add_phrase(s, &added, tokenizer->added_tokens.items[n].spelling, (int32_t)n);
    }
    sort_phrases(&added);
    bool *is_spelled = NEW_ARRAY(s, bool, added.list.count);
    for (; *markup; markup++) {
        const struct phrase *found = phrase_at(&added, markup, MOST_PHRASE_BYTES);
        while (found && !is_spelled[found->id]) {
            is_spelled[found->id] = true;
            found = phrase_at(&added, markup, found->size_bytes - 1);
        }
    }
    return is_spelled;
}

static int by_rising_id(const void *one, const void *other) {
    int32_t first = ((const struct phrase *)one)->id;
    int32_t second = ((const struct phrase *)other)->id;
    return (first > second) - (first < second);
}

static void index_controls(scope *s, struct control_tokens *controls) {
    sort_phrases(&controls->phrases);
    for (size_t n = 0; n < controls->phrases.list.count; n++) {
        struct phrase control = controls->phrases.list.items[n];
        PUSH(s, &controls->by_id, control);
        uint32_t first = next_character(&control.text);
        size_t count = controls->firsts.count;
        if (count < STAND_INS && (!count || controls->firsts.items[count - 1] < first)) {
            PUSH(s, &controls->firsts, first);
        }
    }
    if (controls->by_id.count) {
        qsort(controls->by_id.items, controls->by_id.count, sizeof(struct phrase), by_rising_id);
    }
}

struct control_tokens *new_control_tokens(scope *s, const struct tokenizer *tokenizer,
                                          const char *markup) {
    struct control_tokens *controls = NEW(s, struct control_tokens);
    const bool *is_spelled = spelled_by(s, tokenizer, markup);
    for (size_t n = 0; n < tokenizer->added_tokens.count; n++) {
        const struct added_token *token = &tokenizer->added_tokens.items[n];
        // A model writes these two into its replies, which come back as messages.
        bool is_markup = is_spelled[n] && !IS_AMONG(token->spelling, "<think>", "</think>");
        if (*after_spaces(token->spelling) && (token->is_special || is_markup)) {
            add_phrase(s, &controls->phrases, token->spelling, token->id);
        }
    }
    index_controls(s, controls);
    controls->tokenizer = tokenizer;
    controls->secret = random_bits();
    return controls;
}

id_list controls_in(scope *s, const struct control_tokens *controls, const char *text) {
    id_list ids = {0};
    for (const struct phrase *found; (found = next_phrase(&controls->phrases, &text));) {
        PUSH(s, &ids, found->id);
        text += found->size_bytes;
    }
    return ids;
}

// Returns 0 for a character that begins no control token.
static uint32_t stand_in_for(const struct control_tokens *controls, uint32_t character) {
    size_t low = 0;
    for (size_t high = controls->firsts.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (controls->firsts.items[middle] == character) {
            return FIRST_STAND_IN + (uint32_t)middle;
        }
        if (controls->firsts.items[middle] < character) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return 0;
}

// A template compares such a text, as a role or a key, with its own.
static bool is_harmless_name(const struct control_tokens *controls, const char *text) {
    return !text[strspn(text, NAME_CHARACTERS)] && !next_phrase(&controls->phrases, &text);
}

const char *without_controls(scope *s, const struct control_tokens *controls, const char *text,
                             const struct phrases *kept) {
    if (is_harmless_name(controls, text)) {
        return text;
    }
    builder escaped = {0};
    const char *uncopied = text;
    for (const char *at = text; *at;) {
        const struct phrase *tag = kept ? phrase_at(kept, at, MOST_PHRASE_BYTES) : NULL;
        if (tag) {
            at += tag->size_bytes;
            continue;
        }
        const char *start = at;
        uint32_t character = next_character(&at);
        bool may_begin_one = controls->phrases.is_first_byte[(uint8_t)*start];
        uint32_t stand_in = may_begin_one ? stand_in_for(controls, character) : 0;
        if (stand_in || character >= LITERAL_MARK) {
            append_bytes(s, &escaped, uncopied, (size_t)(start - uncopied));
            append_character(s, &escaped, stand_in ? stand_in : LITERAL_MARK);
            uncopied = stand_in ? at : start;
        }
    }
    if (!escaped.count) {
        return text;
    }
    append(s, &escaped, uncopied);
    return built(&escaped);
}

const char *as_written(scope *s, const struct control_tokens *controls, struct prompt_text prompt) {
    if (!prompt.is_escaped) {
        return prompt.text;
    }
    builder plain = {0};
    bool is_literal = false;
    for (const char *at = prompt.text; *at;) {
        uint32_t character = next_character(&at);
        uint32_t position = character - FIRST_STAND_IN;
        bool stands_in = !is_literal && position < controls->firsts.count;
        is_literal = !is_literal && character == LITERAL_MARK;
        if (!is_literal) {
            append_character(s, &plain, stands_in ? controls->firsts.items[position] : character);
        }
    }
    return built(&plain);
}

// Returns NULL for any other token.
static const struct phrase *control_with_id(const struct control_tokens *controls, int32_t id) {
    const struct phrase *items = controls->by_id.items;
    size_t low = 0;
    for (size_t high = controls->by_id.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (items[middle].id < id) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < controls->by_id.count && items[low].id == id ? &items[low] : NULL;
}

static const char *secret_spelling(scope *s, const struct control_tokens *controls, int32_t id) {
    return format(s, "\uFDD0%016llx%d\uFDD1", (unsigned long long)controls->secret, id);
}

// Tokenizes with a tokenizer that knows the control tokens only by spellings that nobody can guess.
static id_list tokenize_in_secret(scope *s, const struct control_tokens *controls,
                                  struct prompt_text prompt) {
    json *respellings = json_object(s);
    for (size_t n = 0; n < controls->by_id.count; n++) {
        const struct phrase *control = &controls->by_id.items[n];
        json_set(s, respellings, control->text,
                 json_string(s, secret_spelling(s, controls, control->id)));
    }
    builder marked = {0};
    const char *rest = prompt.text;
    const char *at = rest;
    for (const struct phrase *found; (found = next_phrase(&controls->phrases, &at));) {
        append_bytes(s, &marked, rest, (size_t)(at - rest));
        append(s, &marked, json_text(json_get(respellings, found->text)));
        at += found->size_bytes;
        rest = at;
    }
    append(s, &marked, rest);
    prompt.text = built(&marked);
    return tokenize_respelled(s, controls->tokenizer, as_written(s, controls, prompt), respellings);
}

// Merges can also arrive at a control token. Its characters then stand in for it.
static id_list plain_tokens_for(scope *s, const struct phrase *control, const char *plain) {
    id_list ids = {0};
    if (!strstr(plain, control->text)) { // Such as the token for unknown characters.
        PUSH(s, &ids, control->id);
        return ids;
    }
    id_list characters = ids_of_characters(s, control->text);
    for (size_t n = 0; n < characters.count; n++) {
        if (characters.items[n] != control->id) {
            PUSH(s, &ids, characters.items[n]);
        }
    }
    return ids;
}

static id_list encode_respelled(scope *s, const struct control_tokens *controls,
                                struct prompt_text prompt, const char *plain) {
    id_list respelled = tokenize_in_secret(s, controls, prompt);
    id_list *substitutes = NEW_ARRAY(s, id_list, controls->by_id.count);
    bool *is_known = NEW_ARRAY(s, bool, controls->by_id.count);
    id_list ids = {0};
    for (size_t n = 0; n < respelled.count; n++) {
        int32_t token = respelled.items[n];
        const struct phrase *merged = control_with_id(controls, token);
        if (!merged) {
            PUSH(s, &ids, token < 0 ? -1 - token : token);
            continue;
        }
        size_t position = (size_t)(merged - controls->by_id.items);
        if (!is_known[position]) {
            substitutes[position] = plain_tokens_for(s, merged, plain);
            is_known[position] = true;
        }
        PUSH_ALL(s, &ids, substitutes[position].items, substitutes[position].count);
    }
    return ids;
}

id_list encode_prompt(scope *s, const struct control_tokens *controls, struct prompt_text prompt,
                      size_t context) {
    const char *plain = as_written(s, controls, prompt);
    check_text_length(s, plain, context);
    id_list ids = tokenize(s, plain, false);
    id_list found = {0};
    for (size_t n = 0; n < ids.count; n++) {
        if (control_with_id(controls, ids.items[n])) {
            PUSH(s, &found, ids.items[n]);
        }
    }
    return equal_ids(found, controls_in(s, controls, prompt.text))
               ? ids
               : encode_respelled(s, controls, prompt, plain);
}
