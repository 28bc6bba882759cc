// What a request asks of its reply, as one grammar and the checks that follow it.
#pragma once

#include "parts.h"
#include "text/grammars/answer.h"
#include "text/grammars/constraint.h"
#include "text/tools/call_grammar.h"

// A reply's constraint, and what its reader must know to take the reply apart in the same way.
struct shape {
    const struct vocabulary *vocabulary;
    struct constraint *constraint;
    // NULL if an answer may be any text.
    const struct answer *answer;
    // The toolbox has no tools if none may be called.
    struct toolbox toolbox;
    bool needs_call;
    // Unless it is -1, a reply that begins with another token has no reasoning.
    int32_t reasoning_token;
    // Those of a reply that has not begun.
    struct reply_parts parts;
};

// `parts` are those that the reply would start with if it were free. `has_reasoned` says that the
// prompt has closed the reasoning. The shape lies in the arena of `s`. This may wait for answers.
const struct shape *shape_of(scope *s, struct language *language, const struct request *request,
                             struct reply_parts parts, bool has_reasoned);
