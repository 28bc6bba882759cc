// From a reply's tokens, as they come, to its reasoning, its text and its calls.
#pragma once

#include "text/grammars/constraint.h"
#include "text/prompts/prompt.h"

struct reader;

// What is now safe to show. Either may be empty.
struct piece {
    const char *reasoning, *text;
};

enum finish { FINISH_STOP, FINISH_TOOL_CALLS, FINISH_LENGTH, FINISH_CANCELLED };

struct ending {
    enum finish reason;
    // What had been held back, and then the whole of each.
    struct piece last, whole;
    call_list calls;
    // Empty, or why a reply that the model ended breaks its constraint.
    const char *fault;
};

// The reader lies and grows in the arena of `s`. The later calls get scopes that last one phase.
struct reader *new_reader(scope *s, struct language *language, const struct request *request,
                          const struct prompt *prompt);
// Returns NULL unless the reply is held to a constraint or to tools.
struct constraint *constraint_of(const struct reader *reader);

// These two may wait for an answer, and then have changed nothing. The token is not a stop id.
struct piece read_token(scope *s, struct reader *reader, int32_t token);
// Makes the last check. `reason` is why the tokens ended. It is called in a phase of its own.
struct ending read_ending(scope *s, struct reader *reader, enum finish reason);
// Says whether a stop string has come.
bool has_stopped(const struct reader *reader);
