// The job "embed" writes one vector for each of its "texts" into the job's output.
//
// The request may have "prompt_name" or "prompt", and "truncate". A chunk {"tokens": n} comes
// before each window is computed, and the result has the "tokens" of all.
#pragma once

#include "session/job.h"

void start_embedding(scope *s, job *job);
