// Reading whole calls in a model's format, and checking each against its tool's schema.
#pragma once

#include "call_grammar.h"

// Says why a text is not whole, valid calls, or returns "" and gives them, without their ids. This
// may wait for answers.
const char *read_calls(scope *s, const struct toolbox *toolbox, const char *text, call_list *calls);
