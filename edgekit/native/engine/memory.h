// Memory from the system, which is zeros at first and takes no room until it is written.
#pragma once

#include "base/libc.h"
#include "platform/platform.h"

// An area starts as all zeros, with no memory.
struct area {
    void *start;
    size_t size_bytes;
};

static inline void release_area(struct area *area) {
    if (area->start) {
        release_memory(area->start, area->size_bytes);
    }
    *area = (struct area){0};
}

// Returns the start of an area of at least this size, or NULL if there is no memory. An area that
// has to grow loses its content.
static inline void *reserve_area(struct area *area, uint64_t size_bytes) {
    size_bytes = MAX(size_bytes, 1);
    if (size_bytes > area->size_bytes) {
        release_area(area);
        area->start = size_bytes <= PTRDIFF_MAX ? reserve_memory((size_t)size_bytes) : NULL;
        area->size_bytes = area->start ? (size_t)size_bytes : 0;
    }
    return area->start;
}
