// Makes each kind of call of the C API, and prints what it gives.
//
//   tour FOLDER_FOR_FILES GROWTH LANGUAGE_MODEL DRAFT PICTURE_MODEL EMBEDDER CLASSIFIER
//
// With tests/support/heap.c, it then makes the call again and again on new models, and each time a
// later allocation fails. The call must say that memory ran out or else give the same, and the
// model must then serve it as if nothing had happened. GROWTH is in percent, and 0 tries every
// allocation.
#include "include/edgekit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((weak)) int64_t allocations_until_failure;

enum { ROOM = 4096, SIDE = 40 };
enum { FILES = 1, GROWTH, LANGUAGE_MODEL, DRAFT, PICTURE_MODEL, EMBEDDER, CLASSIFIER };

static char **arguments;
static const int32_t IDS[] = {5,  6,  7,  5,  6,  7,  5,  6,  9,  30,
                              31, 32, 33, 34, 35, 36, 37, 38, 39, 40};
static const uint32_t ID_COUNT = sizeof IDS / sizeof *IDS;

#define HELLO "\"max_tokens\": 9, \"messages\": [{\"role\": \"user\", \"content\": \"Hello x²\"}]"
#define TRY(call)                                                                                  \
    for (edgekit_code code = (call); code;)                                                        \
    return code

// Each of these writes what it found into `out`.
typedef edgekit_code visit(edgekit_model *model, char *out, edgekit_error *error);

// edgekit_json_get has no way to report a failure, so none of its allocations may fail.
static void note(const char *json, const char *path, char *out) {
    int64_t left = allocations_until_failure;
    allocations_until_failure = 0;
    edgekit_json_get(json, path, out + strlen(out), ROOM - strlen(out));
    allocations_until_failure = left;
}

static int on_chunk(const char *chunk, void *out) {
    note(chunk, "choices.0.delta.content", out);
    return 0;
}

static edgekit_code answer(edgekit_model *model, const char *request, char *out,
                           edgekit_error *error) {
    const char *reply = NULL;
    TRY(edgekit_chat(model, request, on_chunk, out, &reply, error));
    note(reply, "choices.0.finish_reason", out);
    return EDGEKIT_OK;
}

static edgekit_code chat(edgekit_model *model, char *out, edgekit_error *error) {
    return answer(model, "{\"temperature\": 1, \"top_p\": 0.9, \"seed\": 1, " HELLO "}", out,
                  error);
}

static edgekit_code schema(edgekit_model *model, char *out, edgekit_error *error) {
    return answer(model,
                  "{\"response_format\": {\"type\": \"json_schema\", \"json_schema\": "
                  "{\"schema\": {\"enum\": [\"yes\", \"no\"]}}}, " HELLO "}",
                  out, error);
}

static edgekit_code refusal(edgekit_model *model, char *out, edgekit_error *error) {
    edgekit_code code = answer(model, "{\"top_p\": 7, " HELLO "}", out, error);
    strcpy(out, error->message);
    return code == EDGEKIT_BAD_ARGUMENT ? EDGEKIT_OK : code;
}

static edgekit_code settings(edgekit_model *unused, char *out, edgekit_error *error) {
    (void)unused;
    char given[ROOM];
    snprintf(given, ROOM, "{\"draft\": \"%s\", \"kv_budget\": 16}", arguments[DRAFT]);
    edgekit_options options = {.threads = 2, .settings = given};
    edgekit_memory memory;
    TRY(edgekit_predict_memory(arguments[LANGUAGE_MODEL], &options, &memory, error));
    sprintf(out, "%d ", (int)memory.kv_cache_bytes);
    edgekit_model *model = NULL;
    TRY(edgekit_open(arguments[LANGUAGE_MODEL], &options, &model, error));
    edgekit_code code = chat(model, out, error);
    edgekit_close(model);
    return code;
}

static edgekit_code next_token(edgekit_model *model, char *out, edgekit_error *error) {
    int32_t token = 0;
    TRY(edgekit_extend(model, IDS, 3, error));
    TRY(edgekit_sample(model, NULL, &token, error));
    sprintf(out, "%d %.9g", token, edgekit_logits(model)[token]);
    return EDGEKIT_OK;
}

static edgekit_code read_ids(edgekit_model *model, edgekit_error *error) {
    TRY(edgekit_truncate(model, 0, error));
    return edgekit_extend(model, IDS, ID_COUNT, error);
}

static edgekit_code states(edgekit_model *model, char *out, edgekit_error *error) {
    char path[ROOM];
    snprintf(path, ROOM, "%s/é.state", arguments[FILES]);
    TRY(read_ids(model, error));
    TRY(edgekit_save_state(model, path, error));
    TRY(edgekit_truncate(model, 1, error));
    TRY(edgekit_load_state(model, path, error));
    return next_token(model, out, error);
}

static edgekit_code clones(edgekit_model *model, char *out, edgekit_error *error) {
    edgekit_model *clone = NULL;
    TRY(read_ids(model, error));
    TRY(edgekit_clone(model, &clone, error));
    edgekit_code code = next_token(clone, out, error);
    edgekit_close(clone);
    return code;
}

static edgekit_code tokens(edgekit_model *model, char *out, edgekit_error *error) {
    const int32_t *ids = NULL;
    uint32_t count = 0;
    const char *text = NULL;
    TRY(edgekit_tokenize(model, "Hello x² ½ ٣", &ids, &count, error));
    TRY(edgekit_detokenize(model, ids, count, &text, error));
    sprintf(out, "%d %s", (int)count, text);
    return EDGEKIT_OK;
}

// The job is freed in the middle of its reply.
static edgekit_code steps(edgekit_model *model, char *out, edgekit_error *error) {
    edgekit_job *job = NULL;
    edgekit_event event = {0};
    TRY(edgekit_start(model, &(edgekit_work){.kind = "chat", .request = "{" HELLO "}"}, &job,
                      error));
    edgekit_code code = EDGEKIT_OK;
    while (!code && !*out) {
        code = edgekit_step(job, &event, error);
        if (!code && event.kind == EDGEKIT_CHUNK) {
            on_chunk(event.text, out);
        }
    }
    edgekit_free_job(job);
    return code;
}

static edgekit_code picture(edgekit_model *model, char *out, edgekit_error *error) {
    uint8_t pixels[SIDE * SIDE * 4];
    for (size_t n = 0; n < sizeof pixels; n++) {
        pixels[n] = (uint8_t)(n * n);
    }
    edgekit_picture given = {pixels, sizeof pixels, SIDE, SIDE, .format = EDGEKIT_BGRA};
    edgekit_work work = {.kind = "chat", .pictures = &given, .picture_count = 1};
    work.request = "{\"max_tokens\": 5, \"tiles\": 1, \"messages\": [{\"role\": \"user\", "
                   "\"content\": [{\"type\": \"image\"}]}]}";
    return edgekit_run(model, &work, on_chunk, out, NULL, error);
}

static edgekit_code embed(edgekit_model *model, char *out, edgekit_error *error) {
    float vectors[ROOM];
    TRY(edgekit_embed(model, (const char *[]){"Hello", "x²"}, 2, NULL, vectors, error));
    sprintf(out, "%.9g %.9g", vectors[0], vectors[edgekit_describe(model)->embedding_size]);
    return EDGEKIT_OK;
}

// The second frame needs other taps than the first.
static edgekit_code frames(edgekit_model *model, char *out, edgekit_error *error) {
    uint8_t pixels[SIDE * SIDE * 3 / 2];
    for (size_t n = 0; n < sizeof pixels; n++) {
        pixels[n] = (uint8_t)(n * n);
    }
    edgekit_picture frame = {pixels, sizeof pixels, SIDE, SIDE, .format = EDGEKIT_NV21};
    for (; frame.rotation <= 90; frame.rotation += 90) {
        const char *result = NULL;
        TRY(edgekit_predict(model, &frame, "{\"top_k\": 2}", &result, error));
        note(result, "predictions", out);
    }
    return EDGEKIT_OK;
}

struct stop {
    const char *name;
    visit *call;
    int bundle;
};

static void expect(int holds, const struct stop *stop, int64_t failing, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s, with allocation %d failing: %s\n", stop->name, (int)failing, what);
        exit(1);
    }
}

// Returns whether the call got as far as the allocation that fails. With 0 it fills in `expected`.
static int try_stop(const struct stop *stop, int64_t failing, char *expected) {
    edgekit_model *model = NULL;
    edgekit_error error = {0};
    char found[ROOM] = "";
    edgekit_options options = {.threads = 1, .skip_hashes = failing > 0};
    expect(!edgekit_open(arguments[stop->bundle], &options, &model, &error), stop, 0,
           error.message);
    allocations_until_failure = failing;
    edgekit_code code = stop->call(model, found, &error);
    int has_failed = allocations_until_failure <= 0;
    allocations_until_failure = 0;
    if (code) {
        expect(failing && code == EDGEKIT_OUT_OF_MEMORY, stop, failing, error.message);
        *found = 0;
        expect(!stop->call(model, found, &error), stop, failing, error.message);
    }
    expect(!strcmp(failing ? expected : strcpy(expected, found), found), stop, failing, found);
    edgekit_close(model);
    return has_failed;
}

int main(int count, char **words) {
    static const struct stop STOPS[] = {
        {"chat", chat, LANGUAGE_MODEL},       {"schema", schema, LANGUAGE_MODEL},
        {"refusal", refusal, LANGUAGE_MODEL}, {"settings", settings, LANGUAGE_MODEL},
        {"states", states, LANGUAGE_MODEL},   {"clones", clones, LANGUAGE_MODEL},
        {"tokens", tokens, LANGUAGE_MODEL},   {"steps", steps, LANGUAGE_MODEL},
        {"picture", picture, PICTURE_MODEL},  {"embed", embed, EMBEDDER},
        {"frames", frames, CLASSIFIER},
    };
    arguments = words;
    int failures = 0;
    for (size_t n = 0; count > CLASSIFIER && n < sizeof STOPS / sizeof *STOPS; n++) {
        char expected[ROOM];
        try_stop(STOPS + n, 0, expected);
        printf("%s: %s\n", STOPS[n].name, expected);
        for (int64_t failing = 1; try_stop(STOPS + n, failing, expected); failures++) {
            failing += 1 + failing * atoi(words[GROWTH]) / 100;
        }
    }
    printf("%d", failures);
    return 0;
}
