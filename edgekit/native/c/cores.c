// Counting the cores that are worth a thread, on Linux and Android.
#include "api/text.h"
#include "platform.h"

int open(const char *path, int flags, ...);
int64_t read(int file, void *buffer, size_t size);
int close(int file);
int sched_getaffinity(int process, size_t size, void *mask);

enum { MOST_CORES = 1024, CLOSE_ON_EXEC = 0x80000 };

// Returns the number with which one of a core's files starts, or the fallback.
static uint32_t number_in(uint32_t core, const char *name, uint32_t fallback) {
    char path[128];
    char text[8] = {0};
    join(path, sizeof path, WORDS("/sys/devices/system/cpu/cpu", decimal(core).digits, "/", name));
    int file = open(path, CLOSE_ON_EXEC);
    if (file < 0) {
        return fallback;
    }
    int64_t count = read(file, text, sizeof text - 1);
    close(file);
    uint32_t number = 0;
    for (const char *digit = text; *digit >= '0' && *digit <= '9'; digit++) {
        number = 10 * number + (uint32_t)(*digit - '0');
    }
    return count > 0 ? number : fallback;
}

uint32_t fast_cores(void) {
    uint8_t allowed[MOST_CORES / 8] = {0};
    // By the first of its hardware threads, each physical core's capacity plus one.
    uint32_t capacities[MOST_CORES] = {0};
    uint32_t best = 1;
    sched_getaffinity(0, sizeof allowed, allowed);
    for (uint32_t core = 0; core < MOST_CORES; core++) {
        if (allowed[core / 8] >> core % 8 & 1) {
            uint32_t first = number_in(core, "topology/thread_siblings_list", core) % MOST_CORES;
            capacities[first] = number_in(core, "cpu_capacity", 0) + 1;
            best = capacities[first] > best ? capacities[first] : best;
        }
    }
    uint32_t count = 0;
    for (size_t core = 0; core < MOST_CORES; core++) {
        count += 2 * capacities[core] >= best;
    }
    return count;
}
