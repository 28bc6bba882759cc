// The sequences on which a model's replies run side by side.
//
// A lane is a model of its own on the same weights. The first lane is the model itself, and others
// are opened when replies need them. They all keep earlier prompts in the first one's memory.
#pragma once

#include "session/cache/reuse.h"

// Gives a job of a batch the free lane from which its prompt can reuse the most, as `job->model`.
// If all lanes are taken, the job waits and this returns false. Other jobs stay where they are.
bool take_lane(scope *s, job *job, const struct tokens *tokens, const struct origin *origin);
void leave_lane(job *job);
// Closes the free lanes but the first, or all of them.
void close_lanes(edgekit_model *model, bool even_if_taken);
