// Threads that share a job's items. Each has a range of its own, so it reads memory in one long
// run. One that is done helps the others, so a slow core delays nobody for long.
#pragma once

#include "engine.h"
#include "memory.h"

// Does the items [first, end) of a job. `thread` numbers the caller, for its scratch memory.
typedef void work_on(void *job, uint32_t first, uint32_t end, uint32_t thread);

// A thread's items that nobody has taken yet: the first in the low half, and the end in the high.
struct range {
    _Alignas(64) _Atomic uint64_t untaken;
};

// What a thread will read next, and fetches while it has nothing to do. A stale mix of these
// fetches in vain, and no more.
struct ahead {
    _Alignas(64) _Atomic uintptr_t start;
    _Atomic size_t apart_bytes, runs;
};

// The memory in which a step works. Each area grows to the most that any step has needed.
enum { ROWS, MEMBER_OF_ROW, CODES, BLOCKS, RUNS_BY_EXPERT, SCRATCH, SEGMENT_RESULTS, STEP_AREAS };

struct pool {
    // A thread reads the job only after it has taken items, which keeps the job from ending.
    _Alignas(64) work_on *work;
    void *job;
    _Atomic uint32_t grain;
    _Alignas(64) _Atomic uint32_t unfinished;
    _Alignas(64) _Atomic uint32_t sleepers, stopping, numbered;
    uint32_t threads, started;
    int32_t process;
    struct area areas[STEP_AREAS];
    struct monitor monitor;
    struct thread workers[MOST_THREADS];
    struct ahead ahead[MOST_THREADS];
    struct range ranges[MOST_THREADS];
};

// Returns when all items are done. The caller works too, as thread 0. As far as possible,
// items are taken in multiples of `grain`.
void pool_run(struct pool *pool, work_on *work, void *job, uint32_t items, uint32_t grain);
// Tells a thread of some runs of memory that it will soon read.
void pool_announce(struct pool *pool, uint32_t thread, const void *start, size_t apart_bytes,
                   size_t runs);

// Returns where a thread's own range of a job's items begins.
static inline uint32_t first_item_of(const struct pool *pool, uint32_t thread, uint32_t items) {
    return (uint32_t)((uint64_t)items * thread / pool->threads);
}
