// Log probabilities in the two forms of OpenAI's API.
#pragma once

#include "session/generation.h"

const json *chat_logprobs(scope *s, const struct vocabulary *vocabulary,
                          const struct logprobs *places, size_t count);
// `offset` counts the characters of the tokens before these, and moves past them.
const json *text_logprobs(scope *s, const struct vocabulary *vocabulary,
                          const struct logprobs *places, size_t count, size_t *offset);
