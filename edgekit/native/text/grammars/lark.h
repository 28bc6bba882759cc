// Questions about a grammar in Lark, before any token follows it.
#pragma once

#include "vocabulary.h"

// Says what is wrong with a grammar, or returns "". A warning counts too, as something would be
// ignored. This never waits.
const char *fault_of_lark(scope *s, const struct vocabulary *vocabulary, const char *lark);
// Says whether a terminal's expression is known to match no text at all. `definitions` has the
// terminals that it names, or is "". This never waits.
bool matches_nothing(scope *s, const struct vocabulary *vocabulary, const char *terminal,
                     const char *definitions);
// Says whether a grammar matches some text that begins so. This may wait for an answer.
bool may_begin(scope *s, const struct vocabulary *vocabulary, const char *lark, const char *text);
// Parses a text afresh. A special token's spelling is text, or else that token. This may wait.
bool matches_whole(scope *s, const struct vocabulary *vocabulary, const char *lark,
                   const char *text);
