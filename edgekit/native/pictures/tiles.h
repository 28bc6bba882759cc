// Cutting a picture into tiles, as Idefics3 and SmolVLM do.
#pragma once

#include "base/json.h"
#include "base/sha256.h"

struct tile;

// Returns the encoder's input for a tile, and its length. `tiling` is the manifest's record.
const float *tile_floats(scope *s, const json *tiling, const struct tile *tile, size_t *count);
