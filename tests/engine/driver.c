// Runs programs on the engine, where Python cannot: under an emulator, or under sanitizers.
//
//   driver KERNELS THREADS CHUNK TOKENS FILE...
//
// For each file it prints why it was refused, or "ran", and writes its outputs to FILE.KERNELS.
#include "engine/engine.h"
#include "engine/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIXELS = 3 * 32 * 32, TILE_TOKENS = 4, VOCABULARY = 397, WHOLE_TOKENS = 13 };

static const char *call(struct edgekit_engine *engine, struct edgekit_call call, size_t width,
                        FILE *results) {
    call.output_count = call.rows * width;
    call.output = calloc(call.output_count, sizeof(float));
    const char *fault = edgekit_engine_run(engine, &call);
    if (!fault) {
        fwrite(call.output, sizeof(float), call.output_count, results);
    }
    free(call.output);
    return fault;
}

static const char *encode(struct edgekit_engine *engine, size_t width, FILE *results) {
    float pixels[PIXELS];
    for (size_t i = 0; i < PIXELS; i++) {
        pixels[i] = (float)(i * 37 % 101) / 64 - 1;
    }
    struct edgekit_call tile = {NULL, pixels, PIXELS, .tokens = 1, .rows = TILE_TOKENS};
    return call(engine, tile, width, results);
}

static const char *save_and_restore(struct edgekit_engine *engine, uint32_t tokens) {
    size_t size = edgekit_engine_saved_bytes(engine, tokens);
    void *bytes = malloc(size);
    const char *fault = edgekit_engine_save(engine, tokens, bytes, size);
    fault = fault ? fault : edgekit_engine_restore(engine, tokens, bytes, size);
    free(bytes);
    return fault;
}

static const char *decode(struct edgekit_engine *engine, uint32_t chunk, uint32_t tokens,
                          size_t width, FILE *results) {
    int32_t *ids = calloc(tokens, sizeof *ids);
    for (uint32_t i = 0; i < tokens; i++) {
        ids[i] = (int32_t)(i * i % VOCABULARY);
    }
    const char *fault = NULL;
    for (uint32_t first = 0; first < tokens && !fault; first += chunk) {
        uint32_t count = tokens - first < chunk ? tokens - first : chunk;
        struct edgekit_call some = {ids + first, .tokens = count, .rows = count,
                                    .first_slot = first};
        fault = call(engine, some, width, results);
        if (!fault && first <= tokens / 2 && tokens / 2 < first + count && chunk < tokens) {
            fault = save_and_restore(engine, first + count);
        }
    }
    free(ids);
    return fault;
}

int main(int count, char **words) {
    uint32_t threads = (uint32_t)atoi(words[2]);
    uint32_t chunk = (uint32_t)atoi(words[3]);
    uint32_t tokens = (uint32_t)atoi(words[4]);
    for (int n = 5; n < count; n++) {
        struct edgekit_engine *engine = NULL;
        const char *fault = edgekit_engine_open(words[n], threads, tokens, words[1], &engine);
        if (!fault) {
            struct header header;
            char name[4096];
            snprintf(name, sizeof name, "%s.%s", words[n], words[1]);
            FILE *program = fopen(words[n], "rb");
            FILE *results = fopen(name, "wb");
            if (fread(&header, sizeof header, 1, program) != 1) {
                return 1;
            }
            if (strstr(words[n], "encoder.program")) {
                fault = encode(engine, header.output_floats, results);
            } else if (strstr(words[n], "whole.program")) {
                fault = decode(engine, WHOLE_TOKENS, WHOLE_TOKENS, header.output_floats, results);
            } else {
                fault = decode(engine, chunk, tokens, header.output_floats, results);
            }
            fclose(program);
            fclose(results);
        }
        puts(fault ? fault : "ran");
        edgekit_engine_close(engine);
    }
    return 0;
}
