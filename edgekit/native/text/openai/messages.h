// The messages of a chat request, from OpenAI's form to that of a prompt.
#pragma once

#include "text/fields.h"

const json *read_openai_messages(scope *s, struct fields request);
