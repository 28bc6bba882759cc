// Replies in the objects of OpenAI's API, whole or as the chunks of a stream.
#pragma once

#include "session/generation.h"

// What all the objects that answer one request have in common.
struct completion {
    // Otherwise the prompts are raw text.
    bool is_chat;
    const char *id, *model;
    int64_t created_s;
    size_t choices_per_prompt;
    // NULL unless log probabilities were asked for.
    const struct vocabulary *vocabulary;
    // The choices that have ended, and their tokens. The stream is at the next.
    json *choices;
    struct {
        size_t prompt, cached, new, evicted;
    } tokens;
    // The tokens that no chunk has carried yet, and the characters of those before them.
    LIST(struct logprobs) unsent;
    size_t offset;
};

// The completion lies and grows in the arena of `s`.
struct completion new_completion(scope *s, bool is_chat, const char *model,
                                 size_t choices_per_prompt);

// These emit the chunks of one choice.
void emit_opening(scope *s, job *job, struct completion *completion);
void emit_piece(scope *s, job *job, struct completion *completion, struct piece piece);
void emit_closing(scope *s, job *job, struct completion *completion, const struct reply *reply);
// The next chunk will carry these log probabilities. They must last until `emit_closing`.
void note_logprobs(scope *s, struct completion *completion, const struct logprobs *logprobs);

// Keeps what the whole completion needs of a reply that has ended.
void add_choice(scope *s, struct completion *completion, const struct reply *reply);
void emit_usage(scope *s, job *job, const struct completion *completion);
const json *whole_completion(scope *s, const struct completion *completion);
