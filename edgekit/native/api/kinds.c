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
    {"chat", start_chat, NULL, "text", FEW, true},
    {"completion", start_completion, NULL, "text", FEW, true},
    {"generate", start_reply, NULL, "text", MANY, true},
    {"many", NULL, NULL, "text", MANY, false},
    {"save_state", start_saving, NULL, "text", MANY, false},
    {"load_state", NULL, load_state_result, "text", FEW, false},
    {"reset", NULL, reset_result, "text", FEW, false},
    {"status", NULL, status_result, "text", FEW, false},
    {"logits", start_logits, NULL, "text", MANY, false},
    {"tokens", start_tokens, NULL, "text", MANY, true},
    {"encode_tile", start_tile, NULL, "text", FEW, false},
    {"embed", start_embedding, NULL, "embedding", MANY, false},
    {"tokenize", NULL, tokenize_result, NULL, FEW, false},
    {"detokenize", NULL, detokenize_result, NULL, MANY, false},
    {"token_bytes", NULL, spell_tokens, "text", MANY, false},
    {"describe", NULL, describe_result, "text", FEW, false},
    {"prompt", NULL, prompt_result, "text", MANY, false},
    {"prompt_pieces", NULL, prompt_pieces_result, "text", MANY, false},
    {"render", NULL, render_result, "text", MANY, false},
    {"write_calls", NULL, write_calls_result, "text", FEW, false},
};

const struct job_kind *job_kind_named(const char *name) {
    for (size_t n = 0; n < COUNT_OF(KINDS); n++) {
        if (equal(KINDS[n].name, name)) {
            return &KINDS[n];
        }
    }
    return NULL;
}
