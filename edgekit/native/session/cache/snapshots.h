// Earlier copies of a recurrent state. Such a state cannot be truncated, so to go back a decoder
// restores the latest copy before that token, and computes the rest again.
#pragma once

#include "base/scope.h"

enum { MOST_SNAPSHOTS = 15 };

struct snapshot {
    // The tokens that the state had seen.
    size_t seen;
    uint8_t *bytes;
};

// The snapshots are in rising order. The start is zeros, and needs none.
struct snapshots {
    size_t count;
    struct snapshot items[MOST_SNAPSHOTS];
};

// Returns how many copies of a state of this size are kept.
size_t most_snapshots(uint64_t state_bytes);
// Returns the latest that has seen at most `tokens`, or else the start, which has no bytes.
struct snapshot latest_snapshot(const struct snapshots *snapshots, size_t tokens);
// Adds one after all the others, and returns its bytes for the caller to fill.
uint8_t *add_snapshot(scope *s, struct snapshots *snapshots, size_t seen, uint64_t state_bytes);
// Frees those that have seen more than `tokens`.
void drop_snapshots(struct snapshots *snapshots, size_t tokens);
