// Preloaded, it shows a process the CPUs and control groups of the folder that FAKE_SYSTEM names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int open_as_faked(const char *function, const char *path, int flags, int mode) {
    int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, function);
    char faked[4096];
    int is_faked = !strncmp(path, "/sys/fs/cgroup/", 15) || !strcmp(path, "/proc/self/cgroup") ||
                   strstr(path, "/cpu_capacity") || strstr(path, "/thread_siblings_list");
    snprintf(faked, sizeof faked, "%s%s", is_faked ? getenv("FAKE_SYSTEM") : "", path);
    return real(faked, flags, mode);
}

int open(const char *path, int flags, int mode) {
    return open_as_faked("open", path, flags, mode);
}

int open64(const char *path, int flags, int mode) {
    return open_as_faked("open64", path, flags, mode);
}

// The process may use eight CPUs.
int sched_getaffinity(int process, size_t size, unsigned char *mask) {
    (void)process;
    memset(mask, 0, size);
    mask[0] = 0xFF;
    return 0;
}
