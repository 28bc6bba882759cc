// A grammar in llama.cpp's GBNF as one in Lark that matches the same texts.
//
// GBNF speaks of characters. llguidance first cuts text into terminals, each as long as it can be,
// and never goes back. So terminals have more than one character only where that hides no text.
// Longer terminals are worth the trouble, as a mask then takes a fraction of the time.
#pragma once

#include "gbnf_reading.h"
#include "vocabulary.h"

const char *lark_of_gbnf(scope *s, const struct vocabulary *vocabulary, const char *text);
