#include "answer.h"

#include "gbnf.h"
#include "grammar.h"
#include "lark.h"
#include "lark_limits.h"
#include "text/scanning.h"
#include "text/schemas/patterns.h"
#include "text/schemas/rules/values.h"
#include "text/schemas/schemas.h"

static struct answer of_schema(scope *s, const struct vocabulary *vocabulary, const json *schema) {
    const char *name = "The JSON schema";
    const struct checker *checker = new_checker(s, plain_schema(s, schema, name), name);
    struct grammar *grammar = new_grammar(s, vocabulary);
    const char *start = whole_value(s, new_values(s, grammar, checker, PLAIN_JSON, true), NULL);
    const char *lark = grammar_lark(s, grammar, start);
    check_limits(s, lark, name, false);
    return (struct answer){.lark = lark, .vocabulary = vocabulary, .checker = checker};
}

static const char *lark_of_regex(scope *s, const char *pattern) {
    return format(s, "start: %s", lark_regex(s, pattern));
}

// Returns the fault of a pattern as the user wrote it, so that a position is the user's own. What
// Lark would escape, or Rust spells otherwise, is replaced at the same length.
static const char *fault_as_written(scope *s, const struct vocabulary *vocabulary,
                                    const char *pattern) {
    char *same_length = (char *)replaced(s, pattern, "\\Z", "\\z");
    for (char *at = same_length; *(at += strcspn(at, "/\n\r\t"));) {
        *at = '!';
    }
    return fault_of_lark(s, vocabulary, lark_of_regex(s, same_length));
}

static struct answer of_regex(scope *s, const struct vocabulary *vocabulary, const char *pattern) {
    const char *name = "`regex=`";
    check_size(s, pattern, name);
    if (ends_with(replaced(s, pattern, "\\\\", ""), "\\")) {
        refuse(s, "%s is not valid: it ends with a lone backslash.", name);
    }
    const char *lark = lark_of_regex(s, portable_pattern(s, pattern, FORCED_IN_ANY_SCRIPT));
    check_limits(s, lark, name, false);
    const char *fault = fault_of_lark(s, vocabulary, lark);
    if (*fault) {
        const char *own = fault_as_written(s, vocabulary, pattern);
        fault = *own ? own : fault;
        skips(&fault, "at 1(8): "); // That is a place in our Lark.
        refuse(s, "%s cannot be enforced: %s.", name, fault);
    }
    return (struct answer){.lark = lark, .vocabulary = vocabulary};
}

// Says whether a rule has an attribute whose effect depends on how a text is cut into tokens.
static bool depends_on_tokens(const char *lark) {
    for (const char *at = lark; *(at += strcspn(at, "[,"));) {
        at += 1 + strspn(at + 1, " ");
        if ((skips(&at, "stop") || skips(&at, "max_tokens")) && at[strspn(at, " ")] == '=') {
            return true;
        }
    }
    return false;
}

// Takes a grammar in Lark, or in llama.cpp's GBNF.
static struct answer of_grammar(scope *s, const struct vocabulary *vocabulary, const char *text) {
    const char *name = "`grammar=`";
    check_size(s, text, name);
    const char *lark = is_gbnf(text) ? lark_of_gbnf(s, vocabulary, text) : text;
    check_limits(s, lark, name, true);
    const char *fault = fault_of_lark(s, vocabulary, lark);
    if (*fault) {
        refuse(s, "%s cannot be enforced: %s.", name, fault);
    }
    return (struct answer){
        .lark = lark, .depends_on_tokens = depends_on_tokens(lark), .vocabulary = vocabulary};
}

struct answer *answer_of(scope *s, const struct vocabulary *vocabulary,
                         const struct request *request) {
    if (!has_constraint(request)) {
        return NULL;
    }
    struct answer *answer = NEW(s, struct answer);
    *answer = request->json_schema ? of_schema(s, vocabulary, request->json_schema)
              : request->regex     ? of_regex(s, vocabulary, request->regex)
                                   : of_grammar(s, vocabulary, request->grammar);
    return answer;
}

const char *fault_of_answer(scope *s, const struct answer *answer, const char *text) {
    if (answer->checker) {
        return fault_of_json(s, answer->checker, text);
    }
    return matches_whole(s, answer->vocabulary, answer->lark, text) ? "" : "it does not match";
}
