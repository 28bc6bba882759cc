// A call of a graph while it is computed, as its instructions see it.
#pragma once

#include "check.h"
#include "engine/kernels/kernels.h"
#include "engine/pool.h"

struct running {
    const struct kernels *kernels;
    struct pool *pool;
    const struct buffer *buffers;
    const struct graph_instruction *instruction;
    // An instruction that sets this ends the call.
    const char *fault;
    uint8_t *scratch;
    size_t scratch_bytes; // For each thread.
};

#define OPERATION(kind, function, ...) void function(struct running *run);
#include "operations.h"

// Returns the place of a view's first channel at four indices, or NULL if the view is absent.
static inline float *view_at(const struct running *run, const struct view *view, size_t first,
                             size_t second, size_t y, size_t x) {
    const uint32_t *stride = view->stride;
    size_t offset = first * stride[0] + second * stride[1] + y * stride[2] + x * stride[3];
    return view->buffer ? run->buffers[view->buffer].start + view->offset + offset : NULL;
}

static inline uint32_t parts_in(size_t size, size_t part) {
    return (uint32_t)((size + part - 1) / MAX(part, 1U));
}

// Returns where one of some nearly equal parts begins.
static inline uint32_t start_of_part(uint32_t size, uint32_t parts, uint32_t part) {
    return (uint32_t)((uint64_t)size * part / parts);
}

// Returns how many items each of some pieces of work is cut into, so that every thread gets as
// many.
static inline uint32_t shares_of(uint32_t pieces, uint32_t threads, uint32_t most) {
    return pieces % threads && pieces < 2 * threads ? MIN(threads, most) : 1;
}

// Adds an array to the layout of a thread's scratch memory, and returns its offset in bytes.
static inline uint64_t lay_out(uint64_t *size_bytes, uint64_t count, size_t item_bytes) {
    uint64_t offset = *size_bytes;
    *size_bytes += (count * item_bytes + LINE - 1) / LINE * LINE;
    return offset;
}

// Gives each thread scratch memory, or else sets the fault and returns false.
bool reserve_scratch(struct running *run, uint64_t size_bytes);

// Returns the number of threads that so many operations on vectors are worth.
uint32_t threads_for(const struct running *run, uint64_t operations);
// Does a job's items, with the pool's threads unless there is to be one. A job lies on the caller's
// stack, beside what that thread keeps writing, so others should work from a copy.
void share_items(const struct running *run, uint32_t threads, work_on *work, void *job,
                 uint32_t items);
