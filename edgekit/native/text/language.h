// All that a model knows of text. Its clones share it.
#pragma once

#include "prompts/tokenizer.h"

struct language {
    // The manifest's `text`, or its `embedding`.
    const json *record;
    uint32_t vocab_size;
    // The most tokens in a prompt and its reply.
    uint32_t context;

    // `template_of` makes this, in its own arena.
    struct arena template_arena;
    const struct chat_template *template;

    // `load_language` fills in these, in this arena.
    struct arena arena;
    bool is_loaded;
    struct tokenizer *tokenizer;
    // NULL if the model has no chat template.
    struct chat *chat;
    // The tokens that a user's text cannot spell.
    const struct control_tokens *controls;
    // The tokens that end a reply: the model's own, and the one that ends a turn.
    id_list stop_ids;
    // NULL, or the plain text that ends a turn in a template that has no token for it.
    const char *end_of_turn;
    // NULL if the template knows no reasoning.
    const struct reasoning_tags *reasoning_tags;

    // `vocabulary_of` makes this, in its own arena.
    struct arena vocabulary_arena;
    struct vocabulary *vocabulary;
};

struct reasoning_tags {
    const char *open, *close;
};

// Returns the chat template, or NULL if the model has none. The tokenizer is not read.
const struct chat_template *template_of(scope *s, struct language *language);
// Frees what the functions here have made.
void clear_language(struct language *language);
// Reads the tokenizer and the template, the first time that it is called.
void load_language(scope *s, struct language *language);
