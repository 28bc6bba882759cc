// The steps from messages to a prompt, for the files of this folder.
#pragma once

#include "prompt.h"

// Returns the request's messages, checked and with a part for each picture. A string is a user's
// message. For raw text and token ids, this returns NULL. Otherwise it loads the language.
const json *messages_of(scope *s, struct language *language, const struct request *request);
// The messages have been checked. Their picture parts stand for the request's first pictures,
// which are not yet cut into tiles.
struct prompt prompt_of_messages(scope *s, const struct language *language,
                                 const struct request *request, const json *messages);
// Tokenizes a text that cannot spell control tokens. One far longer than `context` is refused.
id_list plain_ids(scope *s, struct language *language, const char *text, bool adds_start,
                  size_t context);
// Only raw text can spell control tokens.
struct prompt prompt_of_text(scope *s, struct language *language, const char *text, bool is_raw);
// Refuses all but an array of ids that are in the vocabulary.
id_list checked_ids(scope *s, const struct language *language, const json *given);
// Checks a prompt's ids, and gives it keys if it has none. `room` tokens must still fit after it.
struct prompt checked_prompt(scope *s, const struct language *language, struct prompt prompt,
                             size_t room);
// Returns `prompt.messages` for a request. `messages` is NULL for raw text and token ids.
digest_list digests_of(scope *s, const struct request *request, const json *messages, id_list ids);
