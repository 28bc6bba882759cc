// From whatever a caller gives as a prompt to the ids that a model takes.
#pragma once

#include "base/sha256.h"
#include "pictures/tiles.h"
#include "text/request.h"

typedef LIST(int64_t) key_list;
typedef LIST(struct digest) digest_list;

struct gridded_picture {
    const edgekit_picture *picture;
    struct grid grid;
};

struct prompt {
    id_list ids;
    // What was tokenized, or NULL if the ids were given.
    const char *text;
    // The ids, but with a tile's key wherever its embeddings take a token's place.
    key_list keys;
    LIST(struct gridded_picture) pictures;
    LIST(struct tile) tiles;
    // The chat template made the prompt of messages. Otherwise it is raw text or ids.
    bool is_chat;
    // The reply goes on from the prompt's own text.
    bool continues;
    // With REUSE_MESSAGES, a digest of each message. The first also covers the rest of the request.
    digest_list messages;
    // NULL, or something that the caller should be told.
    const char *warning;
};

// A prompt of token ids asks no question. For any other, this loads the language. The prompt is not
// empty, its ids are in the vocabulary, and it leaves room for a token.
struct prompt prompt_of(scope *s, struct language *language, const struct request *request);
// Checks an array of token ids. `room` is the number of tokens that must still fit after them.
struct prompt prompt_of_ids(scope *s, const struct language *language, const json *ids,
                            size_t room);
// Returns the sorted names that `template_variables=` may give. This loads the language.
string_list template_variables_of(scope *s, struct language *language);

// Says how many tokens at a prompt's start depend on nothing but its first `count` messages.
size_t tokens_of_messages(scope *s, struct language *language, const struct request *request,
                          const struct prompt *prompt, size_t count);
// Returns the digest that a reply will have when it comes back as a message. Its calls must be as
// `call_for_templates` gives them, and it must have no empty reasoning or calls.
struct digest digest_of_message(scope *s, const json *message);

// The start of conversations, which a state file keeps.
struct opening {
    struct prompt shared;
    // How many of its tokens count as a prompt that may come again as it is.
    size_t prompt_length;
};

// The request's prompt is token ids, raw text, or messages, of which it takes all that is shared.
struct opening opening_of(scope *s, struct language *language, const struct request *request);

// Fails with EDGEKIT_CONTEXT_FULL. With `is_partial`, the input has at least so many tokens.
_Noreturn void refuse_length(scope *s, size_t tokens, size_t context, bool is_partial);
