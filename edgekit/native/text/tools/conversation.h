// Writing into plain messages whatever of tools a chat template does not show itself.
#pragma once

#include "format.h"

// Returns messages in which the template has only what it knows. The messages have been checked,
// and their calls are as `call_for_templates` gives them. `tools` is NULL, or an array of what
// `tool_for_templates` gives. The template gets that array only if the format `shows_tools`.
json *messages_as_shown(scope *s, const json *messages, const json *tools,
                        const struct tool_format *syntax, bool takes_system);
