// Keeping a user's text from spelling the tokens that open and close turns.
//
// In such text, each character that could begin a control token is *escaped*: it is swapped for a
// stand-in from the end of the last private plane. A stand-in that the user wrote gets a mark
// before it. `encode_prompt` makes plain tokens of the original characters again.
#pragma once

#include "phrases.h"
#include "tokenizer.h"

struct control_tokens;

// A text in which whatever spells a control token is meant as one.
struct prompt_text {
    const char *text;
    // The user's parts of it have been escaped. Otherwise each character stands for itself.
    bool is_escaped;
};

// Takes the special tokens, and any other added token that `markup` spells.
struct control_tokens *new_control_tokens(scope *s, const struct tokenizer *tokenizer,
                                          const char *markup);

// Returns the control tokens that a text spells, in their order.
id_list controls_in(scope *s, const struct control_tokens *controls, const char *text);
// Makes a text unable to spell a control token. The tags in `kept`, which may be NULL, stay as they
// are. If nothing changes, this returns `text` itself.
const char *without_controls(scope *s, const struct control_tokens *controls, const char *text,
                             const struct phrases *kept);
// Returns the text as its writers gave it.
const char *as_written(scope *s, const struct control_tokens *controls, struct prompt_text prompt);

// Tokenizes a prompt. Control tokens come only from spellings that were not escaped. A text that is
// far longer than `context` is refused before it is tokenized.
id_list encode_prompt(scope *s, const struct control_tokens *controls, struct prompt_text prompt,
                      size_t context);
