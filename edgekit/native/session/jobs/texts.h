// The kinds of job that need a model's text, and none of its weights.
#pragma once

#include "session/job.h"

// "tokenize": {"text", "adds_special": false, "is_plain": false} gives {"ids"}. A plain text cannot
// spell control tokens, and gets only those special tokens that go before it.
const json *tokenize_result(scope *s, job *job);
// "detokenize": {"ids"} gives {"text"}, without special tokens.
const json *detokenize_result(scope *s, job *job);
// "describe": {} gives what the tokenizer and the template say of the model.
const json *describe_result(scope *s, job *job);
// "prompt": a request of "generate" gives {"text", "ids"}. The text is null for a prompt of ids.
// If there is an output, it receives the encoder's input for each tile of the pictures.
const json *prompt_result(scope *s, job *job);
// "prompt_pieces": {"messages", "separator"} gives {"pieces": [{"text", "ids"}]}. The prompt's text
// is cut at each separator, so that a runner without a tokenizer can put its own replies between.
const json *prompt_pieces_result(scope *s, job *job);
// "render": {"messages", "tools", "template_variables", "opens_reply": true, "time"} gives {"text"}
// from the bare template. Nothing is escaped, and the tokenizer is not read. With "checks": true,
// the messages are first checked as a prompt's are. `render_jinja` explains "time".
const json *render_result(scope *s, job *job);
