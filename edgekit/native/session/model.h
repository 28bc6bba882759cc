// An open model: what its clones share, and what each has for itself.
#pragma once

#include "bundle/bundle.h"
#include "engine/engine.h"
#include "platform/platform.h"
#include "text/language.h"

// One network of a model, with its cache. The engine runs it, or else a runtime of the caller's.
struct part {
    edgekit_role role;
    // The manifest's record, or NULL if the model has no such part.
    const json *record;
    // The program's file, and the sequence on it. They are NULL unless the engine runs the part.
    const char *path;
    struct sequence *sequence;
    // Otherwise, what the caller has lent.
    bool is_lent;
    edgekit_runtime lent;
    // The tokens that its cache holds.
    uint32_t slots;
    // A call was handed out, and has not come back whole.
    bool is_interrupted;
};

struct shared {
    struct arena arena;
    // Each call on any of the clones holds this.
    struct monitor turn;
    int32_t process;
    uint32_t users;
    struct bundle bundle, draft;
    const json *settings;
    struct weights *weights[EDGEKIT_ROLES];
    struct pool *pool;
    bool caller_answers;
    struct text_crate *crate;
    struct language language;
};

struct edgekit_model {
    edgekit_info info;
    struct arena arena;
    struct shared *shared;
    struct part parts[EDGEKIT_ROLES];
    // NULL unless it is a language model.
    struct session *session;
    _Atomic int is_cancelled;
    // What the latest call has returned to its caller lies here.
    struct arena returned;
};
