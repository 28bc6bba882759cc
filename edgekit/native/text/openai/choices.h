// From a request of OpenAI's API to the options of each choice, as `read_request` takes them.
#pragma once

#include "base/json.h"

struct choices {
    // An array of objects. The choices of one prompt follow each other.
    json *options;
    size_t per_prompt;
    // NULL, or what the request calls the model.
    const char *model;
    // Chunks are given unless the request says otherwise, since a caller may just ignore them.
    bool streams;
    // The stream ends with a chunk that has the counts of tokens.
    bool streams_usage;
};

// `client` is as in edgekit_work. `variables` are those that the chat template reads.
struct choices read_chat_choices(scope *s, const json *given, const char *client,
                                 const string_list *variables);
// The prompts of such a request are raw text, or token ids.
struct choices read_text_choices(scope *s, const json *given, const char *client);

// Respells the options in a message as keys of a request: `raw=True` becomes `raw: true`.
const char *with_request_keys(scope *s, const char *message);
