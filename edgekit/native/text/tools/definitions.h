// Tools and their calls, as callers give and get them.
#pragma once

#include "base/json.h"

struct tool {
    const char *name, *description;
    const json *parameters;
    // What no grammar can force is refused, and not left to the check after the call.
    bool is_strict;
};

struct tool_call {
    const char *id, *name;
    const json *arguments;
};

typedef LIST(struct tool) tool_list;
typedef LIST(struct tool_call) call_list;

// `given` is an array, or NULL.
tool_list checked_tools(scope *s, const json *given);
// Returns NULL if there is no such tool.
const struct tool *tool_named(const tool_list *tools, const char *name);
// Returns what a refusal calls a tool's schema.
const char *name_of_schema(scope *s, const char *tool_name);
// Reads the calls of an earlier reply. `place` is such as "message 3".
call_list checked_calls(scope *s, const json *given, const char *place);
json *tool_for_templates(scope *s, const struct tool *tool);
json *call_for_templates(scope *s, const struct tool_call *call);
