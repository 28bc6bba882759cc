// Jinja templates that nobody has vouched for, rendered with the conventions of transformers:
// trimmed blocks, loop controls, `generation`, `tojson`, `raise_exception` and `strftime_now`.
//
// minijinja renders them. Each call may wait for its answer.
#pragma once

#include "base/json.h"

enum { MOST_TEMPLATE_CHARACTERS = 128 << 10 };

struct jinja_template {
    // The source with our guards in it.
    const char *guarded;
    // The names that it reads and has not set, sorted, without the engine's own functions.
    string_list undeclared;
};

// Refuses a source that is too large or is not Jinja. The result lies in the scope's arena.
struct jinja_template read_jinja(scope *s, const char *source);

// Either of the two is NULL.
struct rendering {
    const char *text;
    // Why there is no text: the template's own words, or such as "it does too much work".
    const char *fault;
};

// `variables` is an object. If `time` is not NULL, `strftime_now` does not read the clock, but
// gives that text with its pattern in the place of each "{}". Like `ask_later`, this returns
// two NULLs in the place of waiting.
struct rendering render_jinja_later(scope *s, const struct jinja_template *template,
                                    const json *variables, const char *time);
