// An open model, and the sequence of tokens that it holds.
#pragma once

#include "../platform.h"
#include "sha256.h"
#include "text.h"

enum { MOST_STOP_IDS = 256, SNAPSHOTS = 8 };

// A token that may come next.
struct candidate {
    float logit, weight;
    int32_t id;
};

struct edgekit_model {
    edgekit_info info;
    struct edgekit_engine *engine;
    uint32_t chunk, length;
    int has_logits;
    // These lie in one reservation, which `candidates` begins. A call fills the spare logits.
    struct candidate *candidates;
    float *logits, *spare_logits;
    int32_t *ids;
    uint8_t *snapshots;
    size_t memory_bytes;
    // A recurrent state cannot be truncated. It goes back to a snapshot, and computes the rest.
    void *state;
    uint64_t state_bytes;
    // How many tokens the state and each snapshot have seen. For an unused snapshot that is 0.
    uint32_t seen, snapshot_seen[SNAPSHOTS];
    int32_t stop_ids[MOST_STOP_IDS];
    char tokenizer_path[PATH_BYTES];
    // What a state file calls this bundle.
    struct digest identity;
};

// Brings the recurrent state to `end` tokens, and gives the last one's logits in the spare ones.
const char *compute_up_to(edgekit_model *model, uint32_t end);
// Keeps a copy of a state that has seen so many tokens, in the place of the earliest snapshot.
void keep_snapshot(edgekit_model *model, uint32_t seen, const void *state);
// Makes the engine's state, which is new, the only one that the model knows.
void start_from(edgekit_model *model, uint32_t length);

static inline int is_all_zeros(const uint32_t *fields, size_t size_bytes) {
    uint32_t any = 0;
    for (size_t n = 0; n < size_bytes / sizeof *fields; n++) {
        any |= fields[n];
    }
    return !any;
}
