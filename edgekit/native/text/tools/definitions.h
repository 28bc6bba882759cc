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
// Reads the calls of an earlier reply. `place` is such as "message 3".
call_list checked_calls(scope *s, const json *given, const char *place);
json *tool_for_templates(scope *s, const struct tool *tool);
json *call_for_templates(scope *s, const struct tool_call *call);
