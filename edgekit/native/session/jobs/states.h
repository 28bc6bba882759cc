// The kinds of job that write and read the state file at the work's `path`. Both give {"tokens"}.
#pragma once

#include "session/job.h"

// "save_state" takes {}, or a request of "generate", whose prompt it reads first. Of messages it
// reads as much as all conversations that open with them will share.
void start_saving(scope *s, job *job);
// "load_state" takes {}.
const json *load_state_result(scope *s, job *job);
