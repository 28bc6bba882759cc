// The face of the Rust crate. A library that is built without it has no_crate.c in its place.
#pragma once

#include <stddef.h>

struct text_crate;

// Keeps a copy of a tokenizer.json, which it reads at the first question that needs it.
struct text_crate *edgekit_text_open(const char *tokenizer, size_t size_bytes);
void edgekit_text_close(struct text_crate *crate);
// Returns the answer, which holds until the next call. No panic leaves it. Without the crate, it
// returns NULL.
const char *edgekit_text_answer(struct text_crate *crate, const char *question);
