// The functions of Android's libc that the engine calls. An Android build links against a library
// of these empty ones, which is then thrown away, so it needs no NDK. A name missing here fails the
// link, and not the load on a phone.
#define NAMED(name)                                                                                \
    void name(void) {                                                                              \
    }

// clang-format off
NAMED(memcpy) NAMED(memset) NAMED(memmove)
NAMED(open) NAMED(close) NAMED(lseek) NAMED(mmap) NAMED(munmap)
NAMED(getpid) NAMED(getauxval) NAMED(sched_yield) NAMED(clock_gettime)
NAMED(pthread_create) NAMED(pthread_join)
NAMED(pthread_mutex_init) NAMED(pthread_mutex_destroy)
NAMED(pthread_mutex_lock) NAMED(pthread_mutex_unlock)
NAMED(pthread_cond_init) NAMED(pthread_cond_destroy)
NAMED(pthread_cond_wait) NAMED(pthread_cond_broadcast)
