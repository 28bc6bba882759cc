// The jobs "chat" and "completion", which take and give the JSON of OpenAI's API.
#pragma once

#include "session/job.h"

void start_chat(scope *s, job *job);
void start_completion(scope *s, job *job);
