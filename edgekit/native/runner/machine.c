// Linux's clocks, and what it says of this process.
#include "runner.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>

static double seconds_on(clockid_t clock) {
    struct timespec now = {0};
    (void)clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double monotonic_s(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

double unix_s(void) {
    return seconds_on(CLOCK_REALTIME);
}

double asleep_s(void) {
    return seconds_on(CLOCK_BOOTTIME) - monotonic_s();
}

void rest(double seconds) {
    struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

// Returns what follows the colon, on the first line that starts with the key.
static struct fact value_in(const char *path, const char *key) {
    struct fact found = {{0}};
    char line[4096];
    FILE *file = fopen(path, "re");
    while (file && !found.text[0] && fgets(line, sizeof line, file)) {
        if (!strncmp(line, key, strlen(key))) {
            (void)sscanf(line + strlen(key), " : %255[^\n]", found.text);
        }
    }
    if (file) {
        (void)fclose(file);
    }
    return found;
}

struct fact cpu_name(void) {
    struct fact name = value_in("/proc/cpuinfo", "model name");
    name = name.text[0] ? name : value_in("/proc/cpuinfo", "Model");
    struct utsname system;
    if (!name.text[0] && !uname(&system)) {
        join(name.text, sizeof name.text, WORDS(system.machine));
    }
    return name;
}

struct fact own_status(const char *key) {
    return value_in("/proc/self/status", key);
}
