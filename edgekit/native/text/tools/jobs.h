// The kind of job with which Python checks a format that it is learning.
#pragma once

#include "session/job.h"

// "write_calls": {"format", "calls"} gives {"text"}. The calls are as a message has them.
const json *write_calls_result(scope *s, job *job);
