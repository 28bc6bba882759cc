// One program with one sequence, for Python.
#include "base/libc.h"
#include "engine/engine.h"

struct edgekit_engine {
    struct weights *weights;
    struct pool *pool;
    struct sequence *sequence;
};

EDGEKIT_API void edgekit_engine_close(struct edgekit_engine *e) {
    sequence_close(e->sequence);
    pool_close(e->pool);
    weights_close(e->weights);
    free(e);
}

EDGEKIT_API const char *edgekit_engine_open(const char *path, uint32_t threads, uint32_t capacity,
                                            const char *kernels, struct edgekit_engine **opened) {
    struct edgekit_engine *e = calloc(1, sizeof *e);
    if (!e) {
        return OUT_OF_MEMORY;
    }
    const char *fault = weights_open(path, kernels, &e->weights);
    fault = fault ? fault : sequence_open(e->weights, capacity, &e->sequence);
    fault = fault ? fault : pool_open(threads, &e->pool);
    if (fault) {
        edgekit_engine_close(e);
    }
    *opened = fault ? NULL : e;
    return fault;
}

EDGEKIT_API void edgekit_engine_guard(struct edgekit_engine *e, int is_guarded) {
    weights_guard(e->weights, is_guarded);
}

EDGEKIT_API uint32_t edgekit_engine_default_threads(void) {
    return default_threads();
}

EDGEKIT_API const char *edgekit_engine_run(struct edgekit_engine *e, const edgekit_call *call) {
    return run_step(e->pool, &(struct sequence_call){e->sequence, *call}, 1, NULL);
}

EDGEKIT_API uint32_t edgekit_engine_earliest_slot(struct edgekit_engine *e) {
    return sequence_earliest_slot(e->sequence);
}

EDGEKIT_API const char *edgekit_engine_kernels(const char *kernels) {
    return kernels_named(kernels);
}

EDGEKIT_API void *edgekit_engine_state(struct edgekit_engine *e, uint64_t *size_bytes) {
    return sequence_state(e->sequence, size_bytes);
}

EDGEKIT_API uint64_t edgekit_engine_saved_bytes(struct edgekit_engine *e, uint32_t tokens) {
    return sequence_saved_bytes(e->sequence, tokens);
}

EDGEKIT_API const char *edgekit_engine_save(struct edgekit_engine *e, uint32_t tokens, void *out,
                                            uint64_t size_bytes) {
    return sequence_save(e->pool, e->sequence, tokens, out, size_bytes);
}

EDGEKIT_API const char *edgekit_engine_restore(struct edgekit_engine *e, uint32_t tokens,
                                               const void *in, uint64_t size_bytes) {
    return sequence_restore(e->sequence, tokens, in, size_bytes);
}

EDGEKIT_API void edgekit_engine_keep_all(struct edgekit_engine *e) {
    sequence_keep_all(e->sequence);
}

EDGEKIT_API const char *edgekit_engine_evict(struct edgekit_engine *e,
                                             const struct eviction *asked) {
    return sequence_evict(e->pool, e->sequence, asked);
}
