// Opening a program, and planning all the memory that it will ever use.
#include "cache.h"

#include <stdatomic.h>
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#endif

enum { MOST_CAPACITY = 1 << 24, MARKED_PLACES = 32 };

const char OUT_OF_MEMORY[] = "its context does not fit in memory";
const char FILE_CHANGED[] = "its file changed after it was loaded. Load the bundle again";

static size_t larger(size_t one, size_t other) {
    return one > other ? one : other;
}

// Hands out the next piece of the engine's memory. While there is none, it only adds up the sizes.
static void *piece(struct edgekit_engine *e, size_t size_bytes) {
    void *start = e->memory ? e->memory + e->memory_bytes : NULL;
    e->memory_bytes += round_up(size_bytes, LINE);
#if __has_feature(address_sanitizer) // It sees a piece's end only if a forbidden gap follows.
    e->memory_bytes += LINE;
    if (start) {
        __asan_poison_memory_region((uint8_t *)start + size_bytes, LINE);
    }
#endif
    return start;
}

static void lay_out_caches(struct edgekit_engine *e, size_t segments, int are_rings) {
    struct cache *caches = e->needs.caches;
    size_t offsets[MOST_CACHES + 1] = {0};
    for (size_t n = 0; n < e->header.caches; n++) {
        size_t heads = (caches[n].slots > 0) == are_rings ? caches[n].heads : 0;
        offsets[n + 1] = offsets[n] + heads * 2 * panel_bytes(e, caches + n);
    }
    uint8_t *start = piece(e, segments * offsets[e->header.caches]);
    for (size_t n = 0; start && n < e->header.caches; n++) {
        if (offsets[n + 1] > offsets[n]) {
            caches[n].start = start + offsets[n];
            caches[n].segment_stride = offsets[e->header.caches];
        }
    }
}

static void lay_out(struct edgekit_engine *e, uint32_t threads) {
    const struct header *header = &e->header;
    size_t runs = (size_t)header->chunk * e->needs.chosen;
    size_t tokens = runs + SPARE_TOKENS;
    size_t result_bytes = result_floats(e->needs.head_dim) * sizeof(float);
    size_t segments = round_up(e->capacity, SEGMENT) / SEGMENT;
    size_t for_products =
        ((TOKENS_AT_ONCE + SPARE_TOKENS) * sizeof(float) + e->needs.columns) * LANES;
    e->scratch_bytes = round_up(larger(for_products, result_bytes * 3 * QUERIES), LINE);
    // The extra line keeps the tokens from all falling into the same set of the CPU's cache.
    e->rounded.code_stride = round_up(e->needs.columns, LINE) + LINE;
    e->rounded.block_stride = e->needs.columns / LANES + 1;
    e->memory_bytes = 0;
    e->rows = piece(e, sizeof(float) * header->chunk * header->row_floats);
    e->state = piece(e, sizeof(float) * header->state_floats);
    e->rounded.codes = piece(e, tokens * e->rounded.code_stride);
    e->rounded.blocks = piece(e, tokens * e->rounded.block_stride * sizeof(struct rounded_block));
    e->scratch = piece(e, threads * e->scratch_bytes);
    e->segment_results = piece(e, segments * e->needs.heads * result_bytes);
    e->runs_by_expert = piece(e, runs * sizeof *e->runs_by_expert);
    e->ids = piece(e, e->capacity * sizeof *e->ids);
    lay_out_caches(e, segments, 0);
    lay_out_caches(e, segments, 1);
}

static size_t instruction_bytes(const struct edgekit_engine *e) {
    return e->header.instructions * sizeof(struct instruction);
}

// Mixes a few words from all over the file. Any other model's weights give another result.
static uint64_t mark_of_file(const struct edgekit_engine *e) {
    uint64_t mark = 0;
    for (size_t place = 0; place < MARKED_PLACES; place++) {
        uint64_t word;
        size_t offset = (e->file_bytes - sizeof word) / (MARKED_PLACES - 1) * place;
        __builtin_memcpy(&word, e->file + offset, sizeof word);
        mark = (mark ^ word) * 0x100000001B3U;
    }
    return mark;
}

// The size comes first, as reading a mapping past its file's end kills the process.
const char *check_file_is_same(struct edgekit_engine *e) {
    e->has_changed = e->has_changed || file_size(e->open_file) != e->file_bytes ||
                     mark_of_file(e) != e->file_mark;
    return e->has_changed ? FILE_CHANGED : NULL;
}

static const char *read_program(struct edgekit_engine *e, const char *path) {
    e->open_file = open_file(path);
    if (e->open_file != NO_FILE) {
        e->file_bytes = file_size(e->open_file);
        e->file = map_open_file(e->open_file, e->file_bytes);
    }
    if (!e->file || e->file_bytes < sizeof e->header) {
        return "it cannot be read, or is too short";
    }
    e->file_mark = mark_of_file(e);
    __builtin_memcpy(&e->header, e->file, sizeof e->header);
    const char *fault = check_header(&e->header, e->file_bytes);
    if (fault) {
        return fault;
    }
    e->instructions = reserve_memory(instruction_bytes(e));
    if (!e->instructions) {
        return "it has no instructions, or there is no memory for them";
    }
    __builtin_memcpy(e->instructions, e->file + e->header.instructions_at, instruction_bytes(e));
    return check_instructions(&e->header, e->instructions, e->file_bytes, &e->needs);
}

static const char *prepare(struct edgekit_engine *e, uint32_t threads, const char *kernels) {
    e->kernels = choose_kernels(kernels);
    if (!e->kernels) {
        return "this CPU cannot run the kernels that were named";
    }
    lay_out(e, threads);
    e->memory = reserve_memory(e->memory_bytes);
    if (!e->memory) {
        return OUT_OF_MEMORY;
    }
    lay_out(e, threads);
    return pool_open(&e->pool, threads) ? NULL : "its threads cannot be started";
}

const char *edgekit_engine_open(const char *path, uint32_t threads, uint32_t capacity,
                                const char *kernels, struct edgekit_engine **opened) {
    *opened = NULL;
    if (!threads || threads > MOST_THREADS || !capacity || capacity > MOST_CAPACITY) {
        return "the number of threads or the context is out of range";
    }
    struct edgekit_engine *e = reserve_memory(sizeof *e);
    if (!e) {
        return OUT_OF_MEMORY;
    }
    e->capacity = capacity;
    const char *fault = read_program(e, path);
    fault = fault ? fault : prepare(e, threads, kernels);
    if (fault) {
        edgekit_engine_close(e);
        return fault;
    }
    *opened = e;
    return NULL;
}

void edgekit_engine_close(struct edgekit_engine *e) {
    if (!e) {
        return;
    }
    if (e->memory) {
        pool_close(&e->pool);
        release_memory(e->memory, e->memory_bytes);
    }
    if (e->instructions) {
        release_memory(e->instructions, instruction_bytes(e));
    }
    if (e->file) {
        unmap_file(e->file, e->file_bytes);
    }
    if (e->open_file != NO_FILE) {
        close_file(e->open_file);
    }
    release_memory(e, sizeof *e);
}

void edgekit_engine_cancel(struct edgekit_engine *e, int cancelled) {
    atomic_store(&e->cancelled, cancelled);
}

void edgekit_engine_keep_all(struct edgekit_engine *e) {
    e->keeps_all = 1;
}

const char *edgekit_engine_kernels(const char *name) {
    const struct kernels *kernels = choose_kernels(name);
    return kernels ? kernels->name : NULL;
}

void *edgekit_engine_state(struct edgekit_engine *e, uint64_t *size_bytes) {
    *size_bytes = sizeof(float) * e->header.state_floats;
    return e->state;
}
