// The sizes of a language model's cache and states, from the manifest's `text`.
#pragma once

#include "bundle.h"

struct cache_shape {
    uint32_t heads, head_dim;
    // If it is not 0, the engine keeps no more than this many of the layer's latest tokens.
    uint32_t slots;
};

struct shapes {
    LIST(struct cache_shape) caches;
    // The bytes of one number in a cache.
    uint32_t element_bytes;
    // Each entry also has scales, which only the engine knows.
    bool is_scaled;
    // The bytes of each recurrent state, and of all together.
    LIST(uint64_t) states;
    uint64_t state_bytes;
};

struct rope {
    const double *frequencies;
    uint32_t pairs;
};

typedef LIST(struct rope) rope_list;

struct shapes shapes_of(scope *s, const json *text);
// Returns the model's ropes, with the frequencies that they have in a cache of so many slots.
rope_list ropes_of(scope *s, const json *text, uint32_t slots);
// Returns the rope of each layer that has a cache. One whose keys are not turned has no pairs.
rope_list ropes_of_layers(scope *s, const json *text, uint32_t slots);
