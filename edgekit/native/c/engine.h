// The engine's interface. It runs the program in one file, and knows no architecture.
//
// A function that can fail returns NULL, or a static message that says why. After a failure the
// engine stays usable. Calls on one engine must not overlap, except for edgekit_cancel.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EDGEKIT_API __declspec(dllexport)
#else
#define EDGEKIT_API __attribute__((visibility("default")))
#endif

struct edgekit_engine;

// One step of a model. It gives either token ids or floats.
struct edgekit_call {
    const int32_t *ids;
    // Embeddings in the place of ids, or a picture encoder's pixels.
    const float *floats;
    uint64_t float_count;
    // Receives one row for each of the last `rows` tokens.
    float *output;
    uint64_t output_count;
    uint32_t tokens;
    uint32_t rows;
    // The position of the first token. Whatever the cache held from there on is forgotten.
    uint32_t first_slot;
};

// Maps a program, checks all of it, and makes a cache for `capacity` tokens. `kernels` names an
// instruction set, or is NULL for the best one that this CPU has.
EDGEKIT_API const char *edgekit_open(const char *path, uint32_t threads, uint32_t capacity,
                                     const char *kernels, struct edgekit_engine **opened);
EDGEKIT_API void edgekit_close(struct edgekit_engine *engine);

EDGEKIT_API const char *edgekit_run(struct edgekit_engine *engine, const struct edgekit_call *call);
// While this is set, a run stops at its next instruction and fails. Any thread may call it.
EDGEKIT_API void edgekit_cancel(struct edgekit_engine *engine, int cancelled);

// Returns the name of the instruction set that edgekit_open takes for this choice, or NULL if this
// CPU cannot run it.
EDGEKIT_API const char *edgekit_kernels(const char *kernels);
// The KV cache, laid out as attention.c says, and the recurrent state. Both may be edited.
EDGEKIT_API void *edgekit_cache(struct edgekit_engine *engine, uint64_t *size_bytes);
EDGEKIT_API void *edgekit_state(struct edgekit_engine *engine, uint64_t *size_bytes);
