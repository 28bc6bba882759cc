// The platform layer for 64-bit Linux, Android and Apple's systems.
//
// It declares the few functions of libc that it calls, so that it builds without a vendor's SDK.
// None of them takes a structure whose layout differs between those systems.
#include "platform.h"

int open(const char *path, int flags, ...);
int close(int file);
int64_t read(int file, void *bytes, size_t count);
int64_t write(int file, const void *bytes, size_t count);
int flock(int file, int operation);
int fsync(int file);
int rename(const char *from, const char *to);
int unlink(const char *path);
char *realpath(const char *path, char *real);
int64_t lseek(int file, int64_t offset, int whence);
void *mmap(void *hint, size_t size, int protection, int flags, int file, int64_t offset);
int munmap(void *start, size_t size);
int getpid(void);
int sched_yield(void);
int clock_gettime(int clock, int64_t seconds_and_nanoseconds[2]);
int pthread_create(void **thread, const void *attributes, void *(*work)(void *), void *argument);
int pthread_join(void *thread, void **result);
int pthread_mutex_init(void *lock, const void *attributes);
int pthread_mutex_destroy(void *lock);
int pthread_mutex_lock(void *lock);
int pthread_mutex_unlock(void *lock);
int pthread_cond_init(void *condition, const void *attributes);
int pthread_cond_destroy(void *condition);
int pthread_cond_wait(void *condition, void *lock);
int pthread_cond_broadcast(void *condition);

enum { READ = 1, WRITE = 2, PRIVATE = 2, FROM_END = 2, REALTIME = 0 };
enum { LOCK_AT_ONCE = 6 }; // LOCK_EX and LOCK_NB.

#ifdef __APPLE__
enum { ANONYMOUS = 0x1000, NOT_RESERVED = 0, CLOSE_ON_EXEC = 0x1000000, MONOTONIC = 6 };
enum { NO_WAITING = 4, NEW_FILE = 0xA01 };

int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);

static uint32_t setting(const char *name) {
    uint32_t value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) ? 0 : value;
}

uint32_t arm_features(void) {
    return (setting("hw.optional.arm.FEAT_DotProd") ? HAS_DOTPROD : 0) |
           (setting("hw.optional.arm.FEAT_I8MM") ? HAS_I8MM : 0) | HAS_SHA2;
}

uint32_t fast_cores(void) {
    uint32_t performance_cores = setting("hw.perflevel0.physicalcpu");
    return performance_cores ? performance_cores : setting("hw.physicalcpu");
}
#else
enum { ANONYMOUS = 0x20, NOT_RESERVED = 0x4000, CLOSE_ON_EXEC = 0x80000, MONOTONIC = 1 };
enum { NO_WAITING = 0x800, NEW_FILE = 0xC1 }; // O_WRONLY, O_CREAT and O_EXCL.
enum { HWCAP = 16, HWCAP2 = 26 };
enum { HWCAP_SHA2 = 1 << 6, HWCAP_DOTPROD = 1 << 20, HWCAP2_I8MM = 1 << 13 };

unsigned long getauxval(unsigned long key);

uint32_t arm_features(void) {
    return (getauxval(HWCAP) & HWCAP_DOTPROD ? HAS_DOTPROD : 0) |
           (getauxval(HWCAP) & HWCAP_SHA2 ? HAS_SHA2 : 0) |
           (getauxval(HWCAP2) & HWCAP2_I8MM ? HAS_I8MM : 0);
}
#endif

static void *mapped(size_t size_bytes, int protection, int flags, int file) {
    void *start = mmap(NULL, size_bytes, protection, flags, file, 0);
    return (intptr_t)start == -1 ? NULL : start;
}

int real_path(const char *given, char real[PATH_BYTES]) {
    return realpath(given, real) != NULL;
}

intptr_t open_file(const char *path) {
    return open(path, CLOSE_ON_EXEC | NO_WAITING); // A pipe in a file's place would wait.
}

void close_file(intptr_t file) {
    close((int)file);
}

size_t file_size(intptr_t file) {
    return (size_t)lseek((int)file, 0, FROM_END);
}

void *map_open_file(intptr_t file, size_t size_bytes) {
    return mapped(size_bytes, READ, PRIVATE, (int)file);
}

void unmap_file(void *start, size_t size_bytes) {
    munmap(start, size_bytes);
}

int remove_abandoned(const char *spare) {
    intptr_t file = open_file(spare);
    if (file == NO_FILE) {
        return 1;
    }
    int is_removed = !flock((int)file, LOCK_AT_ONCE) && !unlink(spare);
    close_file(file);
    return is_removed;
}

int replace_file(const char *path, const char *spare, const void *content, size_t size_bytes) {
    int file = open(spare, NEW_FILE | CLOSE_ON_EXEC, 0600);
    if (file < 0) {
        return 0;
    }
    (void)flock(file, LOCK_AT_ONCE); // It tells remove_abandoned that this process lives.
    int64_t count = 1;
    for (size_t done = 0; done < size_bytes && count > 0; done += (size_t)count) {
        size_t left = size_bytes - done;
        count = write(file, (const uint8_t *)content + done, left < 1 << 30 ? left : 1 << 30);
    }
    int is_replaced = count > 0 && !fsync(file) && !rename(spare, path);
    if (!is_replaced) {
        unlink(spare);
    }
    close(file);
    return is_replaced;
}

void *reserve_memory(size_t size_bytes) {
    return mapped(size_bytes, READ | WRITE, PRIVATE | ANONYMOUS | NOT_RESERVED, -1);
}

void release_memory(void *start, size_t size_bytes) {
    munmap(start, size_bytes);
}

static void *run_thread(void *started) {
    struct thread *thread = started;
    thread->work(thread->argument);
    return NULL;
}

int start_thread(struct thread *thread) {
    return !pthread_create(&thread->handle, NULL, run_thread, thread);
}

void join_thread(struct thread *thread) {
    pthread_join(thread->handle, NULL);
}

void yield_thread(void) {
    sched_yield();
}

uint64_t now_ns(void) {
    int64_t time[2] = {0};
    (void)clock_gettime(MONOTONIC, time);
    return (uint64_t)(time[0] * 1000000000 + time[1]);
}

int64_t unix_time_s(void) {
    int64_t time[2] = {0};
    (void)clock_gettime(REALTIME, time);
    return time[0];
}

uint64_t random_bits(void) {
    uint64_t bits = now_ns();
    intptr_t file = open_file("/dev/urandom"); // Android 7 and glibc 2.17 lack getentropy.
    (void)read((int)file, &bits, sizeof bits);
    close_file(file);
    return bits;
}

int32_t process_id(void) {
    return getpid();
}

void monitor_open(struct monitor *monitor) {
    pthread_mutex_init(monitor->lock, NULL);
    pthread_cond_init(monitor->condition, NULL);
}

void monitor_close(struct monitor *monitor) {
    pthread_cond_destroy(monitor->condition);
    pthread_mutex_destroy(monitor->lock);
}

void monitor_enter(struct monitor *monitor) {
    pthread_mutex_lock(monitor->lock);
}

void monitor_leave(struct monitor *monitor) {
    pthread_mutex_unlock(monitor->lock);
}

void monitor_wait(struct monitor *monitor) {
    pthread_cond_wait(monitor->condition, monitor->lock);
}

void monitor_wake_all(struct monitor *monitor) {
    pthread_cond_broadcast(monitor->condition);
}
