#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BYTES = 1 << 27 };

// The sanitizer knows the ends of blocks on the heap, and not those of mapped memory.
void *heap_mmap(void *hint, size_t size, int protection, int flags, int file, int64_t offset) {
    (void)hint, (void)protection, (void)flags;
    void *start = NULL;
    if (!size || size > MOST_BYTES || posix_memalign(&start, 64, size)) {
        return (void *)-1;
    }
    memset(start, 0, size);
    return file < 0 || pread(file, start, size, offset) == (ssize_t)size ? start : (void *)-1;
}

int heap_munmap(void *start, size_t size) {
    (void)size;
    free(start);
    return 0;
}
