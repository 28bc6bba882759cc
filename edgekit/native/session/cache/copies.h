// A copy of what a decoder holds, for a file, a clone or a later prompt.
#pragma once

#include "decoder.h"

struct copy {
    struct tokens tokens;
    // What the part holds of them, as `copy_entries_out` writes it.
    const uint8_t *entries;
    uint64_t size_bytes;
    // The snapshots' bytes lie with the rest, and are not freed one by one.
    struct snapshots snapshots;
    bool is_recurrent;
    uint32_t earliest_slot;
};

bool can_be_copied(const struct decoder *decoder);
// Refuses, with the reason, unless it can.
void check_can_be_copied(scope *s, const struct decoder *decoder);
// Copies as much of the sequence as needs no computing.
struct copy copy_of(scope *s, struct decoder *decoder);
// Replaces the decoder's sequence. If it fails for the copy's content, nothing has changed.
void restore_copy(scope *s, struct decoder *decoder, const struct copy *copy);
// Returns what `resumes_at` will say once the copy is restored.
size_t copy_resumes_at(const struct copy *copy, size_t length);
