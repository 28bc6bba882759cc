// The engine's interface. It runs the program in one file, and knows no architecture. Only
// edgekit's own code calls it. Apps use api/edgekit.h.
//
// A function that can fail returns NULL, or a static message that says why. After a failure the
// engine stays usable. Calls on one engine must not overlap, except for edgekit_engine_cancel.
#pragma once

#include "include/edgekit.h"

#include <stddef.h>

struct edgekit_engine;

// These messages can be told from the others by their address.
extern const char CANCELLED[], FILE_CHANGED[], OUT_OF_MEMORY[];

// Maps a program, checks all of it, and makes a cache for `capacity` tokens. `kernels` names an
// instruction set, or is NULL for the best one that this CPU has.
EDGEKIT_API const char *edgekit_engine_open(const char *path, uint32_t threads, uint32_t capacity,
                                            const char *kernels, struct edgekit_engine **opened);
EDGEKIT_API void edgekit_engine_close(struct edgekit_engine *engine);
// While it is guarded, a run survives its file being cut short under it. This handles SIGBUS for
// the whole process, and only the library for Linux has it. Lift the guard before closing.
EDGEKIT_API void edgekit_engine_guard(struct edgekit_engine *engine, int is_guarded);

// Returns the number of threads that every language starts unless it is told another.
EDGEKIT_API uint32_t edgekit_engine_default_threads(void);

// A run fails for good once its file has been written over.
EDGEKIT_API const char *edgekit_engine_run(struct edgekit_engine *engine,
                                           const struct edgekit_call *call);
// Returns the earliest `first_slot` for which window layers need compute nothing again.
EDGEKIT_API uint32_t edgekit_engine_earliest_slot(struct edgekit_engine *engine);
// While this is set, a run stops at its next instruction and fails. Any thread may call it.
EDGEKIT_API void edgekit_engine_cancel(struct edgekit_engine *engine, int cancelled);

// Returns the name of the instruction set that edgekit_engine_open takes for this choice, or NULL
// if this CPU cannot run it.
EDGEKIT_API const char *edgekit_engine_kernels(const char *kernels);
// Returns the recurrent state, which may be edited.
EDGEKIT_API void *edgekit_engine_state(struct edgekit_engine *engine, uint64_t *size_bytes);

// These copy what the engine holds of the first `tokens`, which its recurrent state must have seen
// exactly. The size is 0 if they do not fit, or after edgekit_engine_keep_all.
EDGEKIT_API uint64_t edgekit_engine_saved_bytes(struct edgekit_engine *engine, uint32_t tokens);
EDGEKIT_API const char *edgekit_engine_save(struct edgekit_engine *engine, uint32_t tokens,
                                            void *out, uint64_t size_bytes);
// If it fails, nothing has changed.
EDGEKIT_API const char *edgekit_engine_restore(struct edgekit_engine *engine, uint32_t tokens,
                                               const void *in, uint64_t size_bytes);

// Makes window layers keep all entries, as eviction needs. Call it before the first run.
EDGEKIT_API void edgekit_engine_keep_all(struct edgekit_engine *engine);

// What stays in one layer of a full cache: the first entries, the latest, and for each head those
// in between whose keys are the most distinctive.
struct edgekit_eviction {
    // Those of the layer's rope. It has no pairs if its keys are not turned.
    const double *frequencies;
    uint32_t pairs;
    // The layer's number among those with a cache, and how many they are.
    uint32_t cache, caches;
    uint32_t sinks, scored, recent;
};

EDGEKIT_API const char *edgekit_engine_evict(struct edgekit_engine *engine,
                                             const struct edgekit_eviction *asked);
