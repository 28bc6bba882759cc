// The job "generate", on which each language builds its typed API, and what other jobs share of it.
#pragma once

#include "session/generation.h"

void start_reply(scope *s, job *job);
// The job "token_bytes" gives what each of the request's "ids" spells.
const json *spell_tokens(scope *s, job *job);

// Reads some options, and adds the job's pictures. The request lasts as long as the job.
const struct request *request_of_job(scope *s, job *job, const json *options);
// Returns a reply as a message, with which a conversation can go on.
json *reply_as_message(scope *s, const struct ending *ending);
const char *name_of_finish(enum finish reason);
json *json_of_token_bytes(scope *s, const struct vocabulary *vocabulary, int32_t token);

// Returns a string, or for an empty text a value that is absent.
static inline json *json_unless_empty(scope *s, const char *text) {
    return text && *text ? json_string(s, text) : NULL;
}
