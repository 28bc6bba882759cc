// What a caller asks of one reply. The options have the names of Python's `generate`.
#pragma once

#include "language.h"
#include "session/sampling.h"
#include "tools/definitions.h"

// What of an earlier sequence a prompt may reuse.
enum reuse { REUSE_TOKENS, REUSE_MESSAGES, REUSE_NONE };

struct request {
    // A string, an array of messages, or an array of token ids. Nothing has checked the items.
    const json *prompt;
    // The parts {"type": "image"} of the messages stand for these, in their order.
    const edgekit_picture *pictures;
    size_t picture_count;
    // 0 leaves it to the bundle.
    uint32_t tiles;
    bool is_raw, continues;
    // An object, or NULL.
    const json *template_variables;

    struct sampling sampling;
    // Below 0 there is no limit but the context.
    int64_t max_tokens;
    // The number of likeliest tokens to report at each place. Below 0 nothing is reported.
    int32_t logprobs;
    string_list stops;
    bool ignores_eos;

    // At most one of these three is set.
    const json *json_schema;
    const char *regex, *grammar;
    tool_list tools;
    // "auto", "none", "required" or a tool's name.
    const char *tool_choice;
    bool parallel_tool_calls;

    // Only sequences that are equal in both of these share anything.
    const char *cache_salt;
    enum reuse reuse;
};

static inline bool has_constraint(const struct request *request) {
    return request->json_schema || request->regex || request->grammar;
}

// Checks an object with "prompt" and the options, and fills in the bundle's defaults. It asks no
// question, so `language` need not be loaded.
struct request read_request(scope *s, const json *options, const struct language *language);
// Says whether `read_request` takes a key.
bool is_request_key(const char *key);
