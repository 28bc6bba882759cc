// Carrying a picture's transparency past a model that knows only colours.
#pragma once

#include "pictures/resampling/resampling.h"

// Says whether any pixel of a checked picture is not opaque.
bool is_transparent(const edgekit_picture *picture);

// Returns the colours of the part of such a picture that a scaling reaches, with the visible ones
// spread under the clear pixels. It changes the scaling to read that part. A clear pixel's own
// colour is arbitrary, and a model would blur it into a fringe.
edgekit_picture without_alpha(scope *s, const edgekit_picture *picture, struct scaling *scaling);
