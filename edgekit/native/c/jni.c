// The engine for Kotlin's dev.edgekit.engine.Native. Arrays cross as direct buffers.
//
// It needs only four of JNI's functions, whose places in its table are fixed, so it needs no
// header.
#include "engine.h"

#include "api/edgekit.h"

enum {
    NEW_STRING_UTF = 167,
    NEW_DIRECT_BYTE_BUFFER = 229,
    GET_DIRECT_BUFFER_ADDRESS = 230,
    GET_DIRECT_BUFFER_CAPACITY = 231
};

typedef void (*const *const *java)(void);
typedef void *object;

static object string_of(java env, const char *text) {
    return text ? ((object(*)(java, const char *))(*env)[NEW_STRING_UTF])(env, text) : NULL;
}

static void *address_of(java env, object buffer) {
    return buffer ? ((void *(*)(java, object))(*env)[GET_DIRECT_BUFFER_ADDRESS])(env, buffer)
                  : NULL;
}

// The capacity counts the buffer's own elements.
static uint64_t capacity_of(java env, object buffer) {
    int64_t count =
        buffer ? ((int64_t (*)(java, object))(*env)[GET_DIRECT_BUFFER_CAPACITY])(env, buffer) : 0;
    return count > 0 ? (uint64_t)count : 0;
}

#define METHOD(type, name, ...)                                                                    \
    EDGEKIT_API type Java_dev_edgekit_engine_Native_##name(                                        \
        __attribute__((unused)) java env, __attribute__((unused)) object self, ##__VA_ARGS__)

// `path` ends with a zero, and `opened` is one long that receives the engine.
METHOD(object, open, object path, int32_t threads, int32_t capacity, object opened) {
    return string_of(env, edgekit_engine_open(address_of(env, path), (uint32_t)threads,
                                              (uint32_t)capacity, NULL,
                                              (struct edgekit_engine **)address_of(env, opened)));
}

// Each buffer is a slice of exactly the size that the call uses.
METHOD(object, run, struct edgekit_engine *engine, object ids, object floats, object output,
       int32_t tokens, int32_t rows, int32_t first_slot) {
    if (ids && capacity_of(env, ids) != (uint64_t)tokens) {
        return string_of(env, "there is not one id for each token");
    }
    struct edgekit_call call = {
        .ids = address_of(env, ids),
        .floats = address_of(env, floats),
        .float_count = capacity_of(env, floats),
        .output = address_of(env, output),
        .output_count = capacity_of(env, output),
        .tokens = (uint32_t)tokens,
        .rows = (uint32_t)rows,
        .first_slot = (uint32_t)first_slot,
    };
    return string_of(env, edgekit_engine_run(engine, &call));
}

// `frequencies` is null for a layer without a rope.
METHOD(object, evict, struct edgekit_engine *engine, object frequencies, uint32_t cache,
       uint32_t caches, uint32_t sinks, uint32_t scored, uint32_t recent) {
    struct edgekit_eviction asked = {
        .frequencies = address_of(env, frequencies),
        .pairs = (uint32_t)capacity_of(env, frequencies),
        .cache = cache,
        .caches = caches,
        .sinks = sinks,
        .scored = scored,
        .recent = recent,
    };
    return string_of(env, edgekit_engine_evict(engine, &asked));
}

// The buffer is the engine's own memory, and must not be used once that is closed.
METHOD(object, state, struct edgekit_engine *engine) {
    uint64_t size_bytes = 0;
    void *state = edgekit_engine_state(engine, &size_bytes);
    return ((object(*)(java, void *, int64_t))(*env)[NEW_DIRECT_BYTE_BUFFER])(env, state,
                                                                              (int64_t)size_bytes);
}

METHOD(uint32_t, earliestSlot, struct edgekit_engine *engine) {
    return edgekit_engine_earliest_slot(engine);
}

METHOD(uint64_t, savedBytes, struct edgekit_engine *engine, uint32_t tokens) {
    return edgekit_engine_saved_bytes(engine, tokens);
}

METHOD(object, save, struct edgekit_engine *engine, uint32_t tokens, object bytes) {
    return string_of(
        env, edgekit_engine_save(engine, tokens, address_of(env, bytes), capacity_of(env, bytes)));
}

METHOD(object, restore, struct edgekit_engine *engine, uint32_t tokens, object bytes) {
    return string_of(env, edgekit_engine_restore(engine, tokens, address_of(env, bytes),
                                                 capacity_of(env, bytes)));
}

METHOD(void, keepAll, struct edgekit_engine *engine) {
    edgekit_engine_keep_all(engine);
}

METHOD(void, cancel, struct edgekit_engine *engine, uint8_t cancelled) {
    edgekit_engine_cancel(engine, cancelled);
}

METHOD(uint32_t, defaultThreads) {
    return edgekit_engine_default_threads();
}

METHOD(object, kernels) {
    return string_of(env, edgekit_engine_kernels(NULL));
}

METHOD(object, build) {
    return string_of(env, edgekit_build());
}

METHOD(void, close, struct edgekit_engine *engine) {
    edgekit_engine_close(engine);
}
