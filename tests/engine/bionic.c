// Runs the library for Android on glibc, which stands in for Android's libc.
//
//     bionic BUNDLE REQUEST...
//
// prints a line for each request: its reply, or its error. The functions here take the place of
// those of glibc's that differ from bionic's.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

#include "include/edgekit.h"

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int *__errno(void) {
    return &errno;
}

// bionic's attributes of a thread are smaller than glibc's, so here they hold only the size.
EXPORTED int bionic_attr_init(size_t *attributes) __asm__("pthread_attr_init");
EXPORTED int bionic_attr_destroy(size_t *attributes) __asm__("pthread_attr_destroy");
EXPORTED int bionic_set_size(size_t *attributes, size_t size) __asm__("pthread_attr_setstacksize");
EXPORTED int bionic_create(void *thread, const size_t *attributes, void *work,
                           void *argument) __asm__("pthread_create");

int bionic_attr_init(size_t *attributes) {
    *attributes = 1 << 20;
    return 0;
}

int bionic_attr_destroy(size_t *attributes) {
    (void)attributes;
    return 0;
}

int bionic_set_size(size_t *attributes, size_t size) {
    *attributes = size;
    return 0;
}

int bionic_create(void *thread, const size_t *attributes, void *work, void *argument) {
    int (*init)(void *) = dlsym(RTLD_NEXT, "pthread_attr_init");
    int (*set_size)(void *, size_t) = dlsym(RTLD_NEXT, "pthread_attr_setstacksize");
    int (*create)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "pthread_create");
    size_t theirs[16];
    init(theirs);
    set_size(theirs, attributes ? *attributes : 1 << 20);
    return create(thread, theirs, work, argument);
}

int main(int count, char **arguments) {
    edgekit_model *model = NULL;
    edgekit_error error;
    if (edgekit_open(arguments[1], NULL, &model, &error)) {
        puts(error.message);
        return 1;
    }
    for (int n = 2; n < count; n++) {
        const char *reply = NULL;
        puts(edgekit_chat(model, arguments[n], NULL, NULL, &reply, &error) ? error.message : reply);
    }
    edgekit_close(model);
    return 0;
}
