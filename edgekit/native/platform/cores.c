// Counting the cores that are worth a thread, on Linux and Android.
#include "base/libc.h"
#include "platform.h"

int64_t read(int file, void *buffer, size_t size);
int sched_getaffinity(int process, size_t size, void *mask);

enum { MOST_CORES = 1024, NUMBERS_BYTES = 48 };

// Fills `text` with the start of the file whose path a pattern gives. The text stays empty on
// failure.
PRINTF_LIKE(3) static void read_text(char *text, size_t room, const char *pattern, ...) {
    char path[PATH_BYTES];
    va_list values;
    va_start(values, pattern);
    int length = vsnprintf(path, sizeof path, pattern, values);
    va_end(values);
    intptr_t file = length < PATH_BYTES ? open_file(path) : NO_FILE;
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
    read_text(text, sizeof text, "/sys/devices/system/cpu/cpu%u/%s", core, name);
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

// Returns what follows the first `part` in a text, or NULL if the text has none.
static const char *text_beyond(const char *text, const char *part) {
    const char *found = strstr(text, part);
    return found ? found + strlen(part) : NULL;
}

// Returns the whole cores that one control group's quota pays for. No quota is "max" or -1.
static uint64_t quota_of(const char *group, int is_version_1) {
    char quota[NUMBERS_BYTES];
    char period[NUMBERS_BYTES];
    const char *period_us = period;
    if (is_version_1) {
        read_text(quota, sizeof quota, "/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", group);
        read_text(period, sizeof period, "/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", group);
    } else {
        read_text(quota, sizeof quota, "/sys/fs/cgroup%s/cpu.max", group);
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
    read_text(listing, sizeof listing, "/proc/self/cgroup");
    uint64_t cores = within_quotas(allowed_fast_cores(), listing, "0::", 0);
    const char *const names[] = {":cpu:", ":cpu,cpuacct:", ":cpuacct,cpu:"};
    for (size_t n = 0; n < COUNT_OF(names); n++) {
        cores = within_quotas(cores, listing, names[n], 1);
    }
    return (uint32_t)cores;
}
