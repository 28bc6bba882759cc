// From a picture to a vision model's input, with the arithmetic of timm and transformers.
#pragma once

#include "levels.h"
#include "resampling/resizing.h"

enum fit { FIT_COVER, FIT_STRETCH, FIT_LETTERBOX, FIT_PROPORTIONAL, FIT_TILE };

// The manifest's `preprocess`, which edgekit/bundle/vision.py explains.
struct recipe {
    const struct levels *levels;
    const struct filter *filter;
    struct size size, resize;
    enum fit fit;
    bool crop_rounds_down;
    uint32_t longest, multiple;
};

const struct recipe *recipe_in(scope *s, const json *record, bool takes_bytes);

// Where an upright picture goes.
struct placing {
    struct size input, scaled;
    // The part of the scaled picture that is kept, and the input's pixel at which that starts.
    struct window kept;
    uint32_t left, top;
};

struct placing placing_of(scope *s, const struct recipe *recipe, struct size picture);

// The taps and the memory for pictures like the latest, as a camera's frames are. It starts as
// zeros, but for an arena of its own.
struct preparation {
    struct arena *arena;
    edgekit_picture latest;
    struct placing placing;
    // NULL until a picture has been planned for.
    const struct resampling *plan;
    float *floats;
};

// Returns the input for a checked picture, which holds until the preparation is used again.
edgekit_tensor prepared(scope *s, struct preparation *preparation, struct workers workers,
                        const struct recipe *recipe, const edgekit_picture *picture);
