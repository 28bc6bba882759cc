// What a part holds of a sequence, whether it lies in the engine or in memory that a host has lent.
#pragma once

#include "bundle/shapes.h"
#include "session/model.h"

// How many entries stay in a full cache: the first, the most distinctive in between, and the
// latest.
struct kept {
    uint32_t sinks, scored, recent;
};

// Checks a runtime's memory against the manifest, and has it compute the part.
void lend(scope *s, struct part *part, const edgekit_runtime *runtime);
// Says whether the cache and the states can be copied and moved. Some runtimes hide theirs.
bool shows_entries(const struct part *part);

// The bytes of all recurrent states that can be copied. `from` is NULL for the start.
uint64_t state_bytes_of(const struct part *part);
void copy_state_out(const struct part *part, uint8_t *to);
void copy_state_in(struct part *part, const uint8_t *from);
// Returns the earliest slot from which window layers can go on.
uint32_t earliest_slot_of(const struct part *part);

// These copy all that it holds of the first tokens, which its recurrent state has seen exactly.
uint64_t entry_bytes(const struct part *part, uint32_t tokens);
void copy_entries_out(scope *s, const struct part *part, uint32_t tokens, uint8_t *to);
// If it fails, nothing has changed.
void copy_entries_in(scope *s, struct part *part, uint32_t tokens, const uint8_t *from);

// Moves the entries that stay to the front of a full cache. Their positions move too, so no
// position is ever larger than the cache, however long the sequence grows.
void move_entries(scope *s, struct part *part, const rope_list *ropes, struct kept kept);
