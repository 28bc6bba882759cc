// What an answer is held to: a schema, a pattern or a grammar, each with its last check.
#pragma once

#include "text/request.h"
#include "vocabulary.h"

struct answer {
    // The grammar that the answer's tokens follow, in Lark.
    const char *lark;
    // The grammar's verdict depends on the text's tokens, so the text alone cannot be checked.
    bool depends_on_tokens;
    // The rest belongs to answer.c.
    const struct vocabulary *vocabulary;
    const struct checker *checker;
};

// Takes the request's schema, pattern or grammar, and returns NULL if it has none. The answer lies
// in the arena of `s`. This may wait.
struct answer *answer_of(scope *s, const struct vocabulary *vocabulary,
                         const struct request *request);
// Says why a whole text is not known to be such an answer, or returns "". This may wait. It is not
// for an answer that depends on its tokens.
const char *fault_of_answer(scope *s, const struct answer *answer, const char *text);
