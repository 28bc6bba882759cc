// Telling a reply's reasoning, its answer and its calls apart, as its text grows.
#pragma once

#include "text/language.h"

// A stretch of a text, in bytes.
struct stretch {
    size_t start, end;
};

// Reasoning counts only at the start of a reply. Later tags are part of the answer.
enum reply_stage { AT_START, IN_REASONING, AFTER_REASONING, IN_ANSWER, IN_CALLS };

// The parts are only places in the text, so a copy goes on alone.
struct reply_parts {
    // NULL if the reply has no reasoning.
    const struct reasoning_tags *tags;
    // Line breaks after the reasoning are no part of the answer.
    bool has_gap;
    // If calls may follow a text, the tag that begins them.
    const char *call_tag;
    // Otherwise, each way in which an answer that is all calls begins.
    string_list call_heads;

    // A prompt that has opened the tags starts its reply IN_REASONING.
    enum reply_stage stage;
    // All before this byte has been told apart.
    size_t decided;
    // The first two are safe to show. They stop before what may become a tag, and before the spaces
    // in front of that.
    struct stretch reasoning, answer, calls;
};

// Takes the reply's whole text so far, and reads only what is new.
void split_reply(struct reply_parts *parts, const builder *text);
// Does the same for a text that has ended, so that nothing is held back.
void split_ended_reply(struct reply_parts *parts, const builder *text);
