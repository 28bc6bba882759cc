#include "race.h"

#include "engine/pool.h"

enum { COLUMNS = 1024, BLOCK = 128, TOKENS = 64, TILES_PER_THREAD = 24, ROUNDS = 3 };
static const double LEAST_LEAD = 1.1;

// One thread's memory. All inputs are zeros, which take as long as any other number.
struct lane {
    _Alignas(LINE) uint8_t tile[2 * COLUMNS * LANES];
    uint8_t scratch[(COLUMNS + sizeof(float) * TOKENS_AT_ONCE) * LANES * MOST_STREAMS];
    int8_t codes[TOKENS * COLUMNS];
    struct rounded_block blocks[TOKENS * COLUMNS / BLOCK];
    float sums[TOKENS][MOST_STREAMS * LANES];
};

struct race {
    const struct kernels *kernels;
    struct lane *lanes;
};

static void multiply(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    const struct race *race = job;
    struct lane *lane = race->lanes + thread;
    struct matrix m = matrix_at(lane->tile, (uint32_t[]){COLUMNS, LANES, 8, BLOCK});
    float *outs[TOKENS];
    for (size_t token = 0; token < TOKENS; token++) {
        outs[token] = lane->sums[token];
    }
    struct product p = {&m, .x = {lane->codes, lane->blocks, TOKENS, TOKENS}, .outs = outs,
                        .scratch = lane->scratch};
    for (size_t n = 0; n < race->kernels->streams; n++) {
        p.tiles[n] = lane->tile;
        p.channels[n] = n * LANES;
    }
    for (uint32_t item = first; item < end; item++) {
        race->kernels->product(&p);
    }
}

static uint64_t time_ns(struct pool *pool, struct race race) {
    uint64_t start_ns = now_ns();
    pool_run(pool, multiply, &race, pool->threads * TILES_PER_THREAD / race.kernels->streams, 1);
    return now_ns() - start_ns;
}

bool wins_race(const struct kernels *challenger, const struct kernels *holder) {
    uint32_t threads = default_threads();
    struct area area = {0};
    struct lane *lanes = reserve_area(&area, threads * sizeof *lanes);
    struct pool *pool = NULL;
    uint64_t own_ns = UINT64_MAX;
    uint64_t holders_ns = UINT64_MAX;
    if (lanes && !pool_open(threads, &pool)) {
        for (size_t round = 0; round < ROUNDS; round++) {
            uint64_t own = time_ns(pool, (struct race){challenger, lanes});
            uint64_t holders = time_ns(pool, (struct race){holder, lanes});
            own_ns = MIN(own_ns, own);
            holders_ns = MIN(holders_ns, holders);
        }
    }
    pool_close(pool);
    release_area(&area);
    return (double)own_ns * LEAST_LEAD < (double)holders_ns;
}
