// Every kind of job. docs/reference/runtime.md has their requests and results.
#include "session/jobs/embedding.h"
#include "session/jobs/replies.h"
#include "session/jobs/states.h"
#include "session/jobs/texts.h"
#include "session/jobs/token_ids.h"
#include "text/openai/jobs.h"
#include "text/tools/jobs.h"

// A prompt of ids has a value for each token. A server's client gets less room than an app.
enum { MANY = 1 << 22, FEW = 100000 };

static const struct job_kind KINDS[] = {
    {"chat", start_chat, NULL, "text", FEW},
    {"completion", start_completion, NULL, "text", FEW},
    {"generate", start_reply, NULL, "text", MANY},
    {"save_state", start_saving, NULL, "text", MANY},
    {"load_state", NULL, load_state_result, "text", FEW},
    {"reset", NULL, reset_result, "text", FEW},
    {"status", NULL, status_result, "text", FEW},
    {"logits", start_logits, NULL, "text", MANY},
    {"tokens", start_tokens, NULL, "text", MANY},
    {"encode_tile", start_tile, NULL, "text", FEW},
    {"embed", start_embedding, NULL, "embedding", MANY},
    {"tokenize", NULL, tokenize_result, NULL, FEW},
    {"detokenize", NULL, detokenize_result, NULL, MANY},
    {"token_bytes", NULL, spell_tokens, "text", MANY},
    {"describe", NULL, describe_result, "text", FEW},
    {"prompt", NULL, prompt_result, "text", MANY},
    {"prompt_pieces", NULL, prompt_pieces_result, "text", MANY},
    {"render", NULL, render_result, "text", MANY},
    {"write_calls", NULL, write_calls_result, "text", FEW},
};

const struct job_kind *job_kind_named(const char *name) {
    for (size_t n = 0; n < COUNT_OF(KINDS); n++) {
        if (equal(KINDS[n].name, name)) {
            return &KINDS[n];
        }
    }
    return NULL;
}
