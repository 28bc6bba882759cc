// edgekit's C API. It runs a language model that was converted for the `cpu` target, and gives the
// same logits as Python and Kotlin, bit for bit.
//
// It works on token ids, so pair it with a tokenizer that reads the bundle's tokenizer.json.
// There is no global state. Calls on one model must not overlap, except for edgekit_cancel, and
// calls on different models may. A call that fails leaves its model as it was.
#ifndef EDGEKIT_H
#define EDGEKIT_H

#include <stdint.h>

// Later versions only add functions, codes, and meanings for the reserved fields.
#define EDGEKIT_API_VERSION 2

#ifndef EDGEKIT_API
#define EDGEKIT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum edgekit_code {
    EDGEKIT_OK = 0,
    EDGEKIT_BAD_ARGUMENT = 1,
    // A file is missing or damaged.
    EDGEKIT_BAD_BUNDLE = 2,
    // The bundle is for another task or runtime, or needs a later edgekit.
    EDGEKIT_UNSUPPORTED = 3,
    EDGEKIT_OUT_OF_MEMORY = 4,
    EDGEKIT_CONTEXT_FULL = 5,
    EDGEKIT_CANCELLED = 6,
    // The logits hold an infinity or a NaN.
    EDGEKIT_NOT_FINITE = 7,
    // A state file cannot be written or read, is damaged, or is of another bundle.
    EDGEKIT_BAD_STATE = 8,
} edgekit_code;

// A function that can fail returns a code. It also fills in its `error`, unless that is NULL.
typedef struct edgekit_error {
    edgekit_code code;
    // A sentence for a person, which ends with a zero.
    char message[508];
} edgekit_error;

typedef struct edgekit_model edgekit_model;

// Start from all zeros, which are the defaults.
typedef struct edgekit_options {
    // The default is one for each fast core that the process may use, and at most 8.
    uint32_t threads;
    // The most tokens in the sequence. The default is the one chosen at conversion.
    uint32_t context;
    // An instruction set, such as "neon". The default is the best that this CPU has.
    const char *kernels;
    // Opening reads every file to check its SHA-256. Set this once these files have passed.
    uint32_t skip_hashes;
    uint32_t reserved[7];
} edgekit_options;

// It and its pointers are valid until the model is closed.
typedef struct edgekit_info {
    uint32_t vocab_size;
    uint32_t context;
    uint32_t threads;
    // A reply ends at any of these ids.
    uint32_t stop_id_count;
    const int32_t *stop_ids;
    const char *tokenizer_path;
    const char *kernels;
    // NULL, or a reason not to trust the model's answers. Show it.
    const char *warning;
} edgekit_info;

// Start from all zeros, which take the likeliest token. A zero turns its step off. The steps apply
// in this order, as in Python.
typedef struct edgekit_sampling {
    // It applies to every token of the sequence.
    float repetition_penalty;
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    uint32_t reserved[7];
    // Set it to a seed. Each draw advances it. Python draws other numbers from the same seed.
    uint64_t random_state;
} edgekit_sampling;

// Returns the EDGEKIT_API_VERSION that the library has.
EDGEKIT_API uint32_t edgekit_api_version(void);
// Returns the library's platform and a hash of its source, for a bug report.
EDGEKIT_API const char *edgekit_build(void);

// Opens the bundle in a folder, whose path is UTF-8. `options` may be NULL. On failure, `*model` is
// NULL. The weights are mapped, so replace an open bundle by renaming, and never write into it. A
// call that finds its file written over returns EDGEKIT_BAD_BUNDLE.
EDGEKIT_API edgekit_code edgekit_open(const char *folder, const edgekit_options *options,
                                      edgekit_model **model, edgekit_error *error);
// Frees the model's memory and threads. It takes NULL too.
EDGEKIT_API void edgekit_close(edgekit_model *model);
EDGEKIT_API const edgekit_info *edgekit_describe(const edgekit_model *model);

// Appends one or more tokens to the model's sequence, and computes the logits after the last.
EDGEKIT_API edgekit_code edgekit_extend(edgekit_model *model, const int32_t *ids, uint32_t count,
                                        edgekit_error *error);
// Returns how many tokens the sequence has.
EDGEKIT_API uint32_t edgekit_length(const edgekit_model *model);
// Returns `vocab_size` logits, which are valid until the sequence changes. It returns NULL until
// the first edgekit_extend, and from going back until the next one.
EDGEKIT_API const float *edgekit_logits(const edgekit_model *model);
// Picks the next token from the logits, and does not append it. `sampling` may be NULL.
EDGEKIT_API edgekit_code edgekit_sample(edgekit_model *model, edgekit_sampling *sampling,
                                        int32_t *token, edgekit_error *error);
// Goes back: it forgets all but the first `length` tokens.
EDGEKIT_API edgekit_code edgekit_truncate(edgekit_model *model, uint32_t length,
                                          edgekit_error *error);

// Writes the sequence and its cache to a file, which Python and Kotlin read too. It replaces only
// an earlier state file, and only once the new one is whole.
EDGEKIT_API edgekit_code edgekit_save_state(edgekit_model *model, const char *path,
                                            edgekit_error *error);
// Replaces the sequence by a saved one, without computing it. It has no logits until it is
// extended.
EDGEKIT_API edgekit_code edgekit_load_state(edgekit_model *model, const char *path,
                                            edgekit_error *error);
// Returns the sequence's ids, which are valid until it changes.
EDGEKIT_API const int32_t *edgekit_ids(const edgekit_model *model);

// While `cancelled` is not 0, edgekit_extend stops within one operation and returns
// EDGEKIT_CANCELLED. Any thread may call this. Call it again with 0 before the next reply.
EDGEKIT_API void edgekit_cancel(edgekit_model *model, int cancelled);

#ifdef __cplusplus
}
#endif

#endif
