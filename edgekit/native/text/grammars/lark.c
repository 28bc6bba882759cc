#include "lark.h"

#include "forcing.h"

static const char *definition_of(scope *s, const char *lark) {
    json *grammars = json_array(s);
    json_push(s, grammars, JSON_OBJECT_OF(s, {"lark_grammar", json_string(s, lark)}));
    return json_write(s, JSON_OBJECT_OF(s, {"grammars", grammars}));
}

const char *fault_of_lark(scope *s, const struct vocabulary *vocabulary, const char *lark) {
    return fault_of_definition(s, &vocabulary->llg, vocabulary->tokens, definition_of(s, lark));
}

bool matches_nothing(scope *s, const struct vocabulary *vocabulary, const char *terminal,
                     const char *definitions) {
    const struct llguidance *llg = &vocabulary->llg;
    const char *lark =
        format(s, "start: EITHER\nEITHER: \"a\" | \"b\" (%s)\n%s", terminal, definitions);
    llg_matcher *matcher =
        new_llg_matcher(s, llg, vocabulary->single_bytes, definition_of(s, lark));
    uint32_t mask[BYTE_VALUES / 32];
    bool is_known = !llg->matcher_compute_mask_into(matcher, mask, sizeof mask);
    llg->free_matcher(matcher);
    return is_known && !(mask['b' / 32] >> 'b' % 32 & 1);
}

// Returns a matcher that has taken the tokens, or NULL if the grammar refuses them.
static llg_matcher *matcher_after(scope *s, const struct vocabulary *vocabulary, const char *lark,
                                  id_list tokens) {
    const struct llguidance *llg = &vocabulary->llg;
    llg_matcher *matcher = new_llg_matcher(s, llg, vocabulary->tokens, definition_of(s, lark));
    defer(s, llg->free_matcher, matcher);
    return llg->matcher_consume_tokens(matcher, tokens.items, tokens.count) ? NULL : matcher;
}

bool may_begin(scope *s, const struct vocabulary *vocabulary, const char *lark, const char *text) {
    id_list tokens = plain_tokens(s, vocabulary, bytes_of_string(s, text));
    return matcher_after(s, vocabulary, lark, tokens) != NULL;
}

// A grammar may name the token that ends the reply, which is not in the text.
static bool may_end(const struct vocabulary *vocabulary, llg_matcher *matcher) {
    const struct llguidance *llg = &vocabulary->llg;
    bool is_whole = llg->matcher_is_accepting(matcher);
    for (size_t n = 0; !is_whole && n < vocabulary->stop_ids.count; n++) {
        llg_matcher *ended = llg->clone_matcher(matcher);
        is_whole = !llg->matcher_consume_tokens(ended, &vocabulary->stop_ids.items[n], 1) &&
                   llg->matcher_is_accepting(ended);
        llg->free_matcher(ended);
    }
    return is_whole;
}

static bool matches_tokens(scope *s, const struct vocabulary *vocabulary, const char *lark,
                           id_list tokens, size_t size_bytes) {
    size_t spelled_bytes = 0;
    for (size_t n = 0; n < tokens.count; n++) {
        spelled_bytes += bytes_of_token(vocabulary, tokens.items[n]).count;
    }
    llg_matcher *matcher =
        spelled_bytes == size_bytes ? matcher_after(s, vocabulary, lark, tokens) : NULL;
    return matcher && may_end(vocabulary, matcher);
}

bool matches_whole(scope *s, const struct vocabulary *vocabulary, const char *lark,
                   const char *text) {
    struct token_bytes whole = bytes_of_string(s, text);
    if (matches_tokens(s, vocabulary, lark, plain_tokens(s, vocabulary, whole), whole.count)) {
        return true;
    }
    markup_list pieces = pieces_of_markup(s, vocabulary, text);
    id_list tokens = {0};
    for (size_t n = 0; n < pieces.count; n++) {
        if (pieces.items[n].token >= 0) {
            PUSH(s, &tokens, pieces.items[n].token);
        } else {
            add_longest_tokens(s, vocabulary, bytes_of_string(s, pieces.items[n].text), &tokens);
        }
    }
    return matches_tokens(s, vocabulary, lark, tokens, whole.count);
}
