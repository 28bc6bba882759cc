// Making minijinja's fuel cover all that a template can do.
//
// The engine charges for each value that it makes, but prints, hashes and compares a value in one
// step. A list that holds another twice, forty deep, or a namespace that holds itself, would then
// take all memory or all stack. So each value that is about to be looked into first goes through a
// macro that walks it, which the engine does charge for, and whose depth it limits.
#pragma once

#include "base/text.h"

// The names that the guards define begin with this, and no name in a template may.
#define OWN_PREFIX "_edgekit_"

// What goes before a guarded source.
extern const char JINJA_GUARDS[];

// Returns the source with its guards. Where minijinja differs from Jinja2 as transformers sets it
// up, the guards also mend that. A fault of syntax is mostly left for the engine to name.
//
// `overlooked` gains the undeclared names that minijinja does not report: one that is sliced, and
// one that is read to set itself.
const char *guarded_jinja(scope *s, const char *source, string_list *overlooked);
