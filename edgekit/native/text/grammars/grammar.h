// A whole reply as one grammar in llguidance's dialect of Lark.
//
// An expression is a string, and an empty one stands for nothing. No call here waits for an answer.
#pragma once

#include "vocabulary.h"

#define ANY_TEXT "/(?s:.*)/"
// A count's `most`, if it has none.
enum { NO_MOST = -1 };

// Makes a list of the strings that follow.
#define STRINGS(...)                                                                               \
    (&(const string_list){.items = (const char *[]){__VA_ARGS__},                                  \
                          .count = COUNT_OF(((const char *[]){__VA_ARGS__}))})

const char *quoted(scope *s, const char *text);
// Returns a choice between the expressions that are neither NULL nor empty, each of them once.
const char *either(scope *s, const string_list *expressions);
#define EITHER(s, ...) either(s, STRINGS(__VA_ARGS__))
// Returns a count as Lark and regular expressions write it.
const char *times(scope *s, int64_t least, int64_t most);
// Returns a terminal's expression for any text that holds none of these.
const char *without(scope *s, const string_list *spellings);
// Returns a pattern in Rust's syntax as a terminal's expression.
const char *lark_regex(scope *s, const char *pattern);
// Matches a string or a number as llguidance's own compiler of schemas does. `options` is NULL, or
// an object of that compiler's options.
const char *json_value(scope *s, const json *schema, const json *options);

// A collection of rules. Each function below returns an expression that stands for what it added.
struct grammar {
    const struct vocabulary *vocabulary;
    // The length of all rules so far.
    size_t characters;
    // The size of its arena when the grammar was begun.
    size_t start_bytes;
    // The rest belongs to grammar.c.
    builder rules;
    struct table names;
    json *inner;
    size_t name_count;
};

struct grammar *new_grammar(scope *s, const struct vocabulary *vocabulary);
// Returns the rules as one text in Lark.
const char *grammar_lark(scope *s, const struct grammar *grammar, const char *start);
// Returns them with the nested grammars, as `new_constraint` takes them.
const char *grammar_definition(scope *s, const struct grammar *grammar, const char *start);

// Returns a name for `grammar_define`, such as rule_7. Rules may refer to it before that.
const char *grammar_new_name(scope *s, struct grammar *grammar, const char *stem);
void grammar_define(scope *s, struct grammar *grammar, const char *head, const char *expression);
const char *grammar_rule(scope *s, struct grammar *grammar, const char *expression);
const char *grammar_terminal(scope *s, struct grammar *grammar, const char *expression);
// Matches a whole other grammar, whose names are its own.
const char *grammar_nested(scope *s, struct grammar *grammar, const char *lark);

// Matches a format's own text, in which a special token's spelling is that token.
const char *grammar_literal(scope *s, const struct grammar *grammar, const char *markup);
// Matches a terminal's expression between two pieces of markup.
const char *grammar_around(scope *s, struct grammar *grammar, const char *before,
                           const char *terminal, const char *after);
// Matches a text that has nothing escaped, and so ends where `closing` first comes.
const char *grammar_delimited(scope *s, struct grammar *grammar, const char *opening,
                              const char *terminal, const char *closing);
// Matches any text, and then the first place where `markup` comes.
const char *grammar_text_through(scope *s, struct grammar *grammar, const char *markup);
// Lets the model reason first. `is_open` says that its prompt has begun to.
const char *grammar_after_reasoning(scope *s, struct grammar *grammar, const char *answer,
                                    const struct reasoning_tags *tags, bool is_open, bool has_gap);
