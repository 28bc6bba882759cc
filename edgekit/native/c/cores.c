// Counting the cores that are worth a thread, on Linux and Android.
#include "api/text.h"
#include "platform.h"
#include "words.h"

int64_t read(int file, void *buffer, size_t size);
int sched_getaffinity(int process, size_t size, void *mask);

enum { MOST_CORES = 1024, NUMBERS_BYTES = 48 };

// Fills `text` with the start of the file whose path these words spell. It stays empty on failure.
static void read_text(const char *const *words, char *text, size_t room) {
    char path[PATH_BYTES];
    intptr_t file = join(path, sizeof path, words) ? open_file(path) : NO_FILE;
    int64_t count = 0;
    if (file != NO_FILE) {
        count = read((int)file, text, room - 1);
        close_file(file);
    }
    text[count > 0 ? count : 0] = 0;
}

// Returns the number with which a text starts, or the fallback.
static uint64_t number_in(const char *text, uint64_t fallback) {
    uint64_t number = 0;
    const char *digit = text;
    for (; *digit >= '0' && *digit <= '9'; digit++) {
        number = 10 * number + (uint64_t)(*digit - '0');
    }
    return digit > text ? number : fallback;
}

static uint32_t fact_of(uint32_t core, const char *name, uint32_t fallback) {
    char text[NUMBERS_BYTES];
    read_text(WORDS("/sys/devices/system/cpu/cpu", decimal(core).digits, "/", name), text,
              sizeof text);
    return (uint32_t)number_in(text, fallback);
}

static uint32_t allowed_fast_cores(void) {
    uint8_t allowed[MOST_CORES / 8] = {0};
    // By the first of its hardware threads, each physical core's capacity plus one.
    uint32_t capacities[MOST_CORES] = {0};
    uint32_t best = 1;
    sched_getaffinity(0, sizeof allowed, allowed);
    for (uint32_t core = 0; core < MOST_CORES; core++) {
        if (allowed[core / 8] >> core % 8 & 1) {
            uint32_t first = fact_of(core, "topology/thread_siblings_list", core) % MOST_CORES;
            capacities[first] = fact_of(core, "cpu_capacity", 0) + 1;
            best = capacities[first] > best ? capacities[first] : best;
        }
    }
    uint32_t count = 0;
    for (size_t core = 0; core < MOST_CORES; core++) {
        count += 2 * capacities[core] >= best;
    }
    return count;
}

// Returns the whole cores that one control group's quota pays for. No quota is "max" or -1.
static uint64_t quota_of(const char *group, int is_version_1) {
    char quota[NUMBERS_BYTES];
    char period[NUMBERS_BYTES];
    const char *period_us = period;
    if (is_version_1) {
        read_text(WORDS("/sys/fs/cgroup/cpu", group, "/cpu.cfs_quota_us"), quota, sizeof quota);
        read_text(WORDS("/sys/fs/cgroup/cpu", group, "/cpu.cfs_period_us"), period, sizeof period);
    } else {
        read_text(WORDS("/sys/fs/cgroup", group, "/cpu.max"), quota, sizeof quota);
        period_us = text_beyond(quota, " ");
    }
    uint64_t divisor = period_us ? number_in(period_us, 0) : 0;
    return divisor ? number_in(quota, UINT64_MAX) / divisor : UINT64_MAX;
}

// Lowers a count of cores to the quota of this process's group, and of each group above it. A
// container may see only the top of its group's path. `listing` has a line ID:CONTROLLERS:PATH for
// each hierarchy, and `controllers` is what stands before this one's path.
static uint64_t within_quotas(uint64_t cores, const char *listing, const char *controllers,
                              int is_version_1) {
    char group[PATH_BYTES];
    const char *path = text_beyond(listing, controllers);
    size_t length = 0;
    for (; path && path[length] && path[length] != '\n'; length++) {
        group[length] = path[length];
    }
    for (size_t end = length + 1; end-- > 0;) {
        if (!end || end == length || group[end] == '/') {
            group[end] = 0;
            uint64_t quota = quota_of(group, is_version_1);
            cores = quota < cores ? quota : cores;
        }
    }
    return cores;
}

uint32_t fast_cores(void) {
    char listing[PATH_BYTES];
    read_text(WORDS("/proc/self/cgroup"), listing, sizeof listing);
    uint64_t cores = within_quotas(allowed_fast_cores(), listing, "0::", 0);
    for (const char *const *name = WORDS(":cpu:", ":cpu,cpuacct:", ":cpuacct,cpu:"); *name;
         name++) {
        cores = within_quotas(cores, listing, *name, 1);
    }
    return (uint32_t)cores;
}
