// The kinds of job that need a model's weights, and no text.
#pragma once

#include "session/job.h"

// "logits": {"ids", "rows": 1} writes the logits after each of the last `rows` ids, and gives {}.
// The ids are the whole sequence. Or they follow the first "keep" tokens of the model's own, or the
// prompt of "after", which is a request of "generate".
void start_logits(scope *s, job *job);
// "tokens" takes what "generate" does, with a prompt of ids, and ignores the bundle's sampling and
// stop ids. Each chunk is {"token"}, and the result is {"token_ids", "cached_tokens"}.
void start_tokens(scope *s, job *job);
// "encode_tile": {} computes the picture encoder on a black tile, and gives {"seconds"}.
void start_tile(scope *s, job *job);
// "reset": {} forgets every cached token, and gives {}.
const json *reset_result(scope *s, job *job);
// "status": {} gives the sequence's "length" and "evicted_tokens", and by role "computed_tokens".
const json *status_result(scope *s, job *job);
