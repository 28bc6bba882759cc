// The part of llguidance's C API that edgekit calls, as its llguidance.h declares it.
//
// The functions lie in the crate or in Python's wheel, so they are reached through their addresses.
#pragma once

#include "base/text.h"

typedef struct LlgTokenizer llg_tokenizer;
typedef struct LlgMatcher llg_matcher;

// Writes at most `room` tokens, and returns the number of all.
typedef size_t llg_tokenize(const void *context, const uint8_t *bytes, size_t count,
                            int32_t *tokens, size_t room);

// This is LlgTokenizerInitV2.
struct llg_tokenizer_init {
    size_t struct_size;
    uint32_t vocab_size;
    int32_t tok_eos;
    const uint32_t *token_lens;
    const char *token_bytes;
    const char *tokenizer_json;
    bool tokenize_assumes_string;
    llg_tokenize *tokenize_fn;
    bool use_approximate_greedy_tokenize_fn;
    const void *tokenize_user_data;
    const char *const *slices;
    const int32_t *tok_eos_extra;
    uint32_t tok_eos_extra_count;
};

struct llg_constraint_init;

// Each member is the function whose name is llg_ and its own.
struct llguidance {
    llg_tokenizer *(*new_tokenizer_v2)(const struct llg_tokenizer_init *init, char *message,
                                       size_t room);
    void (*free_tokenizer)(void *tokenizer);
    int32_t (*validate_grammar)(const struct llg_constraint_init *init, const char *kind,
                                const char *definition, char *message, size_t room);
    llg_matcher *(*new_matcher)(const struct llg_constraint_init *init, const char *kind,
                                const char *definition);
    llg_matcher *(*clone_matcher)(const llg_matcher *matcher);
    void (*free_matcher)(void *matcher);
    const char *(*matcher_get_error)(llg_matcher *matcher);
    int32_t (*matcher_compute_mask_into)(llg_matcher *matcher, uint32_t *mask, size_t size_bytes);
    int32_t (*matcher_compute_ff_tokens)(llg_matcher *matcher, int32_t *tokens, size_t room);
    int32_t (*matcher_consume_tokens)(llg_matcher *matcher, const int32_t *tokens, size_t count);
    bool (*matcher_is_accepting)(llg_matcher *matcher);
    bool (*matcher_is_stopped)(const llg_matcher *matcher);
};

// This may wait for an answer.
struct llguidance find_llguidance(scope *s);

// The tokenizer lasts as long as the arena of `s`.
llg_tokenizer *new_llg_tokenizer(scope *s, const struct llguidance *llg,
                                 struct llg_tokenizer_init init);
// The caller frees the matcher. A bad definition gives one that has an error.
llg_matcher *new_llg_matcher(scope *s, const struct llguidance *llg, const llg_tokenizer *tokenizer,
                             const char *definition);
// Returns the first error or warning about a definition, or "".
const char *fault_of_definition(scope *s, const struct llguidance *llg,
                                const llg_tokenizer *tokenizer, const char *definition);
// Returns the cause that one of the library's messages gives.
const char *cause_in_llg_message(scope *s, const char *message);
