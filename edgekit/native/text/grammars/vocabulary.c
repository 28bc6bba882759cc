#include "vocabulary.h"

#include "forcing.h"

// The library takes this byte, which no text has, before a special token's spelling.
#define SPECIAL_MARK "\xFF"

struct token_bytes bytes_of_token(const struct vocabulary *vocabulary, int32_t token) {
    return vocabulary->bytes[token];
}

markup_list pieces_of_markup(scope *s, const struct vocabulary *vocabulary, const char *markup) {
    markup_list pieces = {0};
    struct token_bytes rest = string_as_bytes(markup);
    while (rest.count) {
        const struct spelling *special = NULL;
        size_t length = 0;
        while (length < rest.count &&
               !(special = longest_spelling(&vocabulary->special, after_bytes(rest, length)))) {
            length++;
        }
        int32_t token = length ? -1 : special->token;
        length = length ? length : special->spelled.count;
        const char *text = first_bytes(s, (const char *)rest.bytes, length);
        PUSH(s, &pieces, (struct markup_piece){text, token});
        rest = after_bytes(rest, length);
    }
    return pieces;
}

int32_t opening_token(const struct vocabulary *vocabulary, const char *markup) {
    const struct spelling *special =
        longest_spelling(&vocabulary->special, string_as_bytes(markup));
    return special ? special->token : -1;
}

// No text matches a special token, or an added tag that the chat template spells.
static void add_special_tokens(scope *s, struct vocabulary *vocabulary,
                               const struct language *language) {
    const char *template = json_text(json_get(language->record, "chat_template"));
    for (size_t n = 0; n < language->tokenizer->added_tokens.count; n++) {
        struct added_token added = language->tokenizer->added_tokens.items[n];
        bool is_tag = starts_with(added.spelling, "<") && ends_with(added.spelling, ">");
        if ((size_t)added.id >= vocabulary->size || !(added.is_special || is_tag)) {
            continue;
        }
        vocabulary->bytes[added.id] = bytes_of_string(s, added.spelling);
        if (added.is_special || (template && strstr(template, added.spelling))) {
            vocabulary->is_plain[added.id] = false;
            PUSH(s, &vocabulary->special,
                 (struct spelling){string_as_bytes(added.spelling), added.id});
        }
    }
    sort_spellings(&vocabulary->special);
}

// Nor does any text match a stop id, or an id with no token.
static void sort_tokens(scope *s, struct vocabulary *vocabulary, const struct language *language) {
    vocabulary->is_plain = NEW_ARRAY(s, bool, vocabulary->size);
    memset(vocabulary->is_plain, true, vocabulary->size);
    add_special_tokens(s, vocabulary, language);
    bool *is_stop = NEW_ARRAY(s, bool, vocabulary->size);
    for (size_t n = 0; n < language->stop_ids.count; n++) {
        if ((size_t)language->stop_ids.items[n] < vocabulary->size) {
            is_stop[language->stop_ids.items[n]] = true;
        }
    }
    RESERVE(s, &vocabulary->plain, vocabulary->size);
    for (int32_t token = 0; (size_t)token < vocabulary->size; token++) {
        vocabulary->is_plain[token] &= vocabulary->bytes[token].count && !is_stop[token];
        if (!vocabulary->bytes[token].count) {
            vocabulary->bytes[token] = string_as_bytes(format(s, "<[%d]>", token));
        }
        if (is_stop[token]) {
            PUSH(s, &vocabulary->stop_ids, token);
        } else if (vocabulary->is_plain[token]) {
            PUSH(s, &vocabulary->plain, (struct spelling){vocabulary->bytes[token], token});
        }
    }
    sort_spellings(&vocabulary->plain);
}

static struct llg_tokenizer_init models_tokens(scope *s, const struct vocabulary *vocabulary) {
    if (!vocabulary->stop_ids.count) {
        refuse(s, "This model has no token that ends a reply, which a grammar needs.");
    }
    builder bytes = {0};
    uint32_t *lengths = NEW_ARRAY(s, uint32_t, vocabulary->size);
    for (size_t token = 0; token < vocabulary->size; token++) {
        size_t start = bytes.count;
        append(s, &bytes, vocabulary->is_plain[token] ? "" : SPECIAL_MARK);
        append_bytes(s, &bytes, vocabulary->bytes[token].bytes, vocabulary->bytes[token].count);
        lengths[token] = (uint32_t)(bytes.count - start);
    }
    return (struct llg_tokenizer_init){
        .vocab_size = (uint32_t)vocabulary->size,
        .token_lens = lengths,
        .token_bytes = built(&bytes),
        .tok_eos = vocabulary->stop_ids.items[0],
        .tok_eos_extra = vocabulary->stop_ids.items + 1,
        .tok_eos_extra_count = (uint32_t)vocabulary->stop_ids.count - 1,
        .tokenize_fn = on_forced_text,
        .tokenize_user_data = vocabulary,
    };
}

// The last byte is the mark, and so the token that ends a text.
static struct llg_tokenizer_init single_byte_tokens(scope *s) {
    static const char *const NO_SLICES[] = {NULL};
    uint32_t *lengths = NEW_ARRAY(s, uint32_t, BYTE_VALUES);
    char *bytes = NEW_ARRAY(s, char, BYTE_VALUES);
    for (size_t n = 0; n < BYTE_VALUES; n++) {
        lengths[n] = 1;
        bytes[n] = (char)n;
    }
    return (struct llg_tokenizer_init){.vocab_size = BYTE_VALUES,
                                       .token_lens = lengths,
                                       .token_bytes = bytes,
                                       .tok_eos = BYTE_VALUES - 1,
                                       .use_approximate_greedy_tokenize_fn = true,
                                       .slices = NO_SLICES};
}

struct vocabulary *vocabulary_of(scope *s, struct language *language) {
    if (language->vocabulary) {
        return language->vocabulary;
    }
    load_language(s, language);
    struct llguidance llg = find_llguidance(s);
    id_list of_a = tokenize(s, "a", false);

    clear_arena(&language->vocabulary_arena); // An earlier try may have failed.
    scope *kept = IN_ARENA(s, &language->vocabulary_arena);
    struct vocabulary *vocabulary = NEW(kept, struct vocabulary);
    *vocabulary = (struct vocabulary){.llg = llg,
                                      .size = language->vocab_size,
                                      .bytes = bytes_of_tokens(s, kept, language->vocab_size),
                                      .forcing = NEW(kept, struct forcing)};
    sort_tokens(kept, vocabulary, language);
    bool adds_space = of_a.count && is_plain_token(vocabulary, of_a.items[0]) &&
                      *vocabulary->bytes[of_a.items[0]].bytes == ' ';
    vocabulary->lead = adds_space ? "\n" : "";
    vocabulary->tokens = new_llg_tokenizer(kept, &llg, models_tokens(s, vocabulary));
    vocabulary->single_bytes = new_llg_tokenizer(kept, &llg, single_byte_tokens(s));
    return language->vocabulary = vocabulary;
}
