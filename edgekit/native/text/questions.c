#include "questions.h"

#include "crate.h"

static json *answer_in(scope *s, const char *text) {
    return json_read(s, text, strlen(text), (struct json_rules){.name = "A library's answer"});
}

void fail_without_text(scope *s) {
    fail(s, EDGEKIT_UNSUPPORTED,
         "This library has no tokenizer, template engine or grammar engine, so it takes only "
         "token ids. Build it with `edgekit library --text`.");
}

const json *ask_later(scope *s, const json *question) {
    struct questions *questions = s->questions;
    const char *text = json_write(s, question);
    const json *known = table_get(&questions->answers, text);
    if (known || position_in(&questions->answers.index, text) < questions->answers.values.count) {
        return known;
    }
    if (!questions->caller_answers && !questions->crate) {
        fail_without_text(s);
    }
    scope *lasting = IN_ARENA(s, &questions->arena);
    text = copied(lasting, text);
    if (questions->caller_answers) {
        PUSH(lasting, &questions->asked, text);
        table_set(lasting, &questions->answers, text, NULL);
        return NULL;
    }
    json *answer = answer_in(lasting, edgekit_text_answer(questions->crate, text));
    table_set(lasting, &questions->answers, text, answer);
    return answer;
}

void settle(scope *s) {
    if (open_question(s->questions)) {
        // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the API never shows it.
        fail_with(s, (struct fault){.code = WAITS_FOR_ANSWER});
    }
}

const json *ask(scope *s, const json *question) {
    const json *answer = ask_later(s, question);
    if (!answer) {
        settle(s);
    }
    return answer;
}

void note_answer(scope *s, const char *answer) {
    struct questions *questions = s->questions;
    scope *lasting = IN_ARENA(s, &questions->arena);
    table_set(lasting, &questions->answers, open_question(questions), answer_in(lasting, answer));
    questions->answered++;
}

void forget_answers(struct questions *questions) {
    clear_arena(&questions->arena);
    *questions =
        (struct questions){.caller_answers = questions->caller_answers, .crate = questions->crate};
}
