// Joining and comparing strings, as the engine links no more of libc than it must.
#pragma once

#include "../engine.h"
#include "edgekit.h"

// A list of strings for `join` and `fail`.
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct decimal {
    char digits[21];
};

struct decimal decimal(uint64_t number);
// Returns 0 if the words were cut short to fit.
int join(char *out, size_t room, const char *const *words);
// Fills in the error if there is one, and returns the code.
edgekit_code fail(edgekit_error *error, edgekit_code code, const char *const *words);
