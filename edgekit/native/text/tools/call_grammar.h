// The grammar of a reply that may call tools. It holds each call to its tool's schema.
#pragma once

#include "format.h"
#include "text/schemas/checker.h"

// The tools that a reply may call.
struct toolbox {
    const struct tool_format *syntax;
    tool_list tools;
    // One for each tool.
    LIST(const struct checker *) checkers;
};

// Matches an answer that calls none of these tools.
const char *rule_of_plain_text(scope *s, struct grammar *grammar, const struct tool_format *syntax,
                               const tool_list *tools);
// Matches calls, and may wait for answers. With `after_text`, a format that has a tag lets any text
// come before it, and any other lets a line break.
const char *rule_of_calls(scope *s, struct grammar *grammar, const struct toolbox *toolbox,
                          bool after_text, bool only_one);
