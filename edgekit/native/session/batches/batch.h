// Stepping several replies together, so that one pass over the weights serves them all.
//
// Each job runs until it has an event, or until it wants tokens computed. Once all wait, they are
// given their shares of one step of the engine. They post their calls, and the step runs at once.
// So no call is ever under way while the caller has control.
#pragma once

#include "session/job.h"

// Returns how many of the tokens that a job wants computed it may have now. With 0 the job waits,
// and its phase must end so that it can run again.
size_t granted_tokens(job *job, const struct part *part, size_t wanted);

// Gives the next event of any job, and that job's index. Otherwise it computes one step, and gives
// a pause with the index `count`. The jobs are replies of one model, and none has ended.
struct fault step_batch(job *const *jobs, uint32_t count, uint32_t *index, edgekit_event *event);
