// Asking the text libraries: the tokenizer, the template engine and the schema checker.
//
// A question and its answer are JSON, which edgekit/binding/libraries lists. In an app the linked
// crate answers at once. In Python the wheels answer, and C never calls Python: a question without
// an answer ends the job's phase, the step returns it, and the phase then runs again from its
// start, now with that answer at hand.
//
// So a phase must ask the same each time, and must change nothing that outlasts it until it has
// asked its last question.
#pragma once

#include "base/json.h"

// The code of the fault that ends a phase which waits. No caller of the API sees it.
#define WAITS_FOR_ANSWER 15

struct questions {
    // Unless the job's caller answers, the crate does. It is NULL in a library without one.
    bool caller_answers;
    struct text_crate *crate;
    // By a question's text, its answer. They lie in this arena until the phase has ended.
    struct arena arena;
    struct table answers;
    // The texts of the questions that have been asked. Those from `answered` on are open.
    string_list asked;
    size_t answered;
};

// Returns the answer, which is an object. It has the key "error" if the library refused. It lasts
// until the phase ends, so copy what you keep.
const json *ask(scope *s, const json *question);
// Returns NULL in the place of waiting, so that a phase with many independent questions runs twice
// and not once for each. Go on with any answer, and call `settle` before you rely on the result.
// This never leaves its caller but for want of memory.
const json *ask_later(scope *s, const json *question);
// Waits if any question is open.
void settle(scope *s);

_Noreturn void fail_without_text(scope *s);

// A build with IDS_ONLY can get no answer. Its compiler drops whatever follows this call, and its
// linker then drops most of this room.
static inline void need_text(scope *s) {
#ifdef IDS_ONLY
    fail_without_text(s);
#endif
    (void)s;
}

// These are for the job that runs the phases.
static inline const char *open_question(const struct questions *questions) {
    const string_list *asked = &questions->asked;
    return questions->answered < asked->count ? asked->items[questions->answered] : NULL;
}

void note_answer(scope *s, const char *answer);
void forget_answers(struct questions *questions);
