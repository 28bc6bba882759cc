// What libFuzzer's targets share: a scope, and a model's language on mocks of the text libraries.
#pragma once

#include "text/language.h"

// Token n is the byte n, but for those from FIRST_WORD on, which UTF-8 never has.
enum { FIRST_WORD = 0xF5, STOP_TOKEN = 0xF9, TOKEN_COUNT = 256 };

// Each target defines this. A refusal is a fine end, and any other fault is a finding.
void fuzz(scope *s, const uint8_t *data, size_t size);

// Ends the run if a property does not hold.
#define EXPECT(condition) ((condition) ? (void)0 : broken(#condition))
_Noreturn void broken(const char *property);

// Returns a loaded language with this manifest's `text`. It has no chat template.
struct language *mock_language(scope *s, const json *record);
