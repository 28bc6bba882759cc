// The kind of job that says where a model's time goes on the CPU engine.
#pragma once

#include "session/job.h"

// "profile" computes a model "runs" times. A graph takes the work's tensors. A language model reads
// a "prompt" of ids, and then makes "new_tokens", of which the first comes out of prefill.
//
// The result is {"steps"}, in the program's order. Each has a "layer", a "kind", and by phase its
// median "ms": of an "inference", of the whole "prefill", or of one token's "decode".
void start_profile(scope *s, job *job);
