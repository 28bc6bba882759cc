#include "pool.h"

#include <stdatomic.h>

// A thread spins through the pause between two tokens, and sleeps through any longer one.
enum { AWAKE_NS = 1000000, SPINS_PER_YIELD = 256 };
// While it spins, it fetches at most so much of each run.
enum { BYTES_PER_SPIN = 256, MOST_AHEAD_BYTES = 32768 };
// Decode is bound by memory, and more threads than this only wait for each other.
enum { MOST_DEFAULT_THREADS = 8 };

uint32_t default_threads(void) {
    uint32_t cores = fast_cores();
    if (cores > MOST_DEFAULT_THREADS) {
        return MOST_DEFAULT_THREADS;
    }
    return cores ? cores : 1;
}

// Does a quarter of what is left in a range: its owner from the front, and a helper from the back.
// Returns how many items that was.
static uint32_t take_from(struct pool *pool, uint32_t owner, uint32_t thread) {
    _Atomic uint64_t *range = &pool->ranges[owner].untaken;
    uint64_t seen = atomic_load_explicit(range, memory_order_relaxed);
    while ((uint32_t)seen < seen >> 32) {
        uint32_t first = (uint32_t)seen;
        uint32_t end = (uint32_t)(seen >> 32);
        uint32_t grain = atomic_load_explicit(&pool->grain, memory_order_relaxed);
        uint32_t share = ((end - first - 1) / (4 * grain) + 1) * grain;
        share = share < end - first ? share : end - first;
        uint64_t rest = owner == thread ? seen + share : seen - ((uint64_t)share << 32);
        if (atomic_compare_exchange_weak(range, &seen, rest)) {
            first = owner == thread ? first : end - share;
            pool->work(pool->job, first, first + share, thread);
            return share;
        }
    }
    return 0;
}

static void take_items(struct pool *pool, uint32_t thread) {
    uint32_t done = 0;
    for (uint32_t n = 0; n < pool->threads;) {
        uint32_t taken = take_from(pool, (thread + n) % pool->threads, thread);
        done += taken;
        n += taken ? 0 : 1;
    }
    atomic_fetch_sub(&pool->unfinished, done);
}

void pool_announce(struct pool *pool, uint32_t thread, const void *start, size_t apart_bytes,
                   size_t runs) {
    struct ahead *ahead = &pool->ahead[thread];
    atomic_store_explicit(&ahead->apart_bytes, apart_bytes, memory_order_relaxed);
    atomic_store_explicit(&ahead->runs, runs, memory_order_relaxed);
    atomic_store_explicit(&ahead->start, (uintptr_t)start, memory_order_relaxed);
}

// How far one thread has fetched ahead, and from which start.
struct fetching {
    uintptr_t start;
    size_t done_bytes;
};

// Takes the place of one spin.
static void fetch_or_spin(const struct pool *pool, uint32_t thread, struct fetching *own) {
    const struct ahead *ahead = &pool->ahead[thread];
    uintptr_t start = atomic_load_explicit(&ahead->start, memory_order_relaxed);
    if (own->start != start) {
        *own = (struct fetching){start, 0};
    }
    if (start && own->done_bytes < MOST_AHEAD_BYTES) {
        size_t apart_bytes = atomic_load_explicit(&ahead->apart_bytes, memory_order_relaxed);
        size_t runs = atomic_load_explicit(&ahead->runs, memory_order_relaxed);
        for (uintptr_t at = start + own->done_bytes; runs--; at += apart_bytes) {
            for (size_t byte = 0; byte < BYTES_PER_SPIN; byte += 64) {
                __builtin_prefetch((const void *)(at + byte), 0, 2); // NOLINT(performance-*)
            }
        }
        own->done_bytes += BYTES_PER_SPIN;
    }
    spin_once();
}

static int is_needed(struct pool *pool, uint32_t thread) {
    uint64_t range = atomic_load(&pool->ranges[thread].untaken);
    return (uint32_t)range < range >> 32 || atomic_load(&pool->stopping);
}

static void wait_until_needed(struct pool *pool, uint32_t thread, struct fetching *fetching) {
    uint64_t sleep_at_ns = 0;
    for (uint32_t spins = 1; !is_needed(pool, thread); spins++) {
        fetch_or_spin(pool, thread, fetching);
        if (spins % SPINS_PER_YIELD) {
            continue;
        }
        sleep_at_ns = sleep_at_ns ? sleep_at_ns : now_ns() + AWAKE_NS;
        if (now_ns() < sleep_at_ns) {
            yield_thread();
            continue;
        }
        monitor_enter(&pool->monitor);
        atomic_fetch_add(&pool->sleepers, 1);
        if (!is_needed(pool, thread)) {
            monitor_wait(&pool->monitor);
        }
        monitor_leave(&pool->monitor);
        return;
    }
}

static void serve(void *shared) {
    struct pool *pool = shared;
    uint32_t thread = atomic_fetch_add(&pool->numbered, 1) + 1;
    struct fetching fetching = {0};
    use_ieee_floats();
    while (!atomic_load(&pool->stopping)) {
        take_items(pool, thread);
        wait_until_needed(pool, thread, &fetching);
    }
}

static void wake_sleepers(struct pool *pool) {
    if (atomic_load(&pool->sleepers) && atomic_exchange(&pool->sleepers, 0) &&
        process_id() == pool->process) {
        monitor_enter(&pool->monitor);
        monitor_wake_all(&pool->monitor);
        monitor_leave(&pool->monitor);
    }
}

const char *pool_open(uint32_t threads, struct pool **opened) {
    *opened = NULL;
    if (!threads || threads > MOST_THREADS) {
        return "the number of threads is out of range";
    }
    struct pool *pool = reserve_memory(sizeof *pool); // Unlike malloc, this aligns it to a line.
    if (!pool) {
        return OUT_OF_MEMORY;
    }
    pool->threads = threads;
    pool->grain = 1;
    pool->process = process_id();
    monitor_open(&pool->monitor);
    for (; pool->started + 1 < threads; pool->started++) {
        pool->workers[pool->started] = (struct thread){serve, pool, NULL};
        if (!start_thread(&pool->workers[pool->started])) {
            pool_close(pool);
            return "its threads cannot be started";
        }
    }
    *opened = pool;
    return NULL;
}

static void stop_threads(struct pool *pool) {
    atomic_store(&pool->stopping, 1);
    wake_sleepers(pool);
    for (uint32_t i = 0; i < pool->started; i++) {
        join_thread(&pool->workers[i]);
    }
    monitor_close(&pool->monitor);
}

void pool_close(struct pool *pool) {
    if (!pool) {
        return;
    }
    if (process_id() == pool->process) {
        stop_threads(pool);
    }
    for (size_t n = 0; n < STEP_AREAS; n++) {
        release_area(pool->areas + n);
    }
    release_memory(pool, sizeof *pool);
}

void pool_run(struct pool *pool, work_on *work, void *job, uint32_t items, uint32_t grain) {
    if (items < 2 || pool->threads == 1) {
        work(job, 0, items, 0);
        return;
    }
    pool->work = work;
    pool->job = job;
    atomic_store_explicit(&pool->grain, grain, memory_order_relaxed);
    atomic_store_explicit(&pool->unfinished, items, memory_order_relaxed);
    for (uint32_t thread = pool->threads; thread-- > 0;) {
        uint64_t first = first_item_of(pool, thread, items);
        uint64_t end = first_item_of(pool, thread + 1, items);
        atomic_store(&pool->ranges[thread].untaken, first | end << 32);
    }
    wake_sleepers(pool);
    take_items(pool, 0);
    struct fetching fetching = {0};
    for (uint32_t spins = 1; atomic_load(&pool->unfinished); spins++) {
        fetch_or_spin(pool, 0, &fetching);
        if (spins % SPINS_PER_YIELD == 0) {
            yield_thread();
        }
    }
}
