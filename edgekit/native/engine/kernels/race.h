// Timing two sets of kernels against each other, on the device itself.
#pragma once

#include "kernels.h"

// Says whether one set multiplies a prompt's tokens clearly faster than another. It takes a few
// milliseconds, on as many threads as a model gets, because cores may share one matrix unit.
bool wins_race(const struct kernels *challenger, const struct kernels *holder);
