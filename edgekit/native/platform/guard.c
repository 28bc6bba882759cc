// Surviving a program's file being cut short in the middle of a run, on Linux.
//
// Reading a mapped page that its file has lost raises SIGBUS. The handler here puts zeros in the
// place of that mapping, so the run ends, finds its file changed, and fails. A signal's handler
// belongs to the whole process, so Python asks for this one and an app's library never does.
#include "platform.h"

#include <stdatomic.h>

// These are glibc's and musl's layouts.
struct fault {
    int signal, error, code;
    uint8_t *address;
};

struct action {
    void (*handle)(int signal, struct fault *fault, void *context);
    uint64_t blocked[16];
    int flags;
    void (*restorer)(void);
};

int sigaction(int signal, const struct action *action, struct action *earlier);
int raise(int signal);
void *mmap(void *hint, size_t size, int protection, int flags, int file, int64_t offset);

enum { BUS_ERROR = 7, WITH_FAULT = 4, READ = 1, PRIVATE_FIXED_ANONYMOUS = 0x32 };
enum { MOST_GUARDED = 1024 };

// A slot is taken by setting its start. The handler reads no weights, which may be closing.
static struct {
    uint8_t *_Atomic start;
    _Atomic size_t size_bytes;
} guarded[MOST_GUARDED];
static struct action earlier;
static atomic_flag is_installed = ATOMIC_FLAG_INIT;

static void on_bus_error(int signal, struct fault *fault, void *context) {
    (void)context;
    for (size_t n = 0; fault->code > 0 && n < MOST_GUARDED; n++) {
        uint8_t *start = guarded[n].start;
        size_t size_bytes = guarded[n].size_bytes;
        if (start && (uintptr_t)fault->address - (uintptr_t)start < size_bytes &&
            mmap(start, size_bytes, READ, PRIVATE_FIXED_ANONYMOUS, -1, 0) == start) {
            return;
        }
    }
    sigaction(signal, &earlier, NULL); // Another's fault goes where it would have gone.
    (void)raise(signal);
}

void guard_mapping(void *start, size_t size_bytes, int is_guarded) {
    if (!atomic_flag_test_and_set(&is_installed)) {
        sigaction(BUS_ERROR, &(struct action){.handle = on_bus_error, .flags = WITH_FAULT},
                  &earlier);
    }
    for (size_t n = 0; n < MOST_GUARDED; n++) {
        uint8_t *unused = NULL;
        if (is_guarded && atomic_compare_exchange_strong(&guarded[n].start, &unused, start)) {
            guarded[n].size_bytes = size_bytes;
            return;
        }
        if (!is_guarded && guarded[n].start == start) {
            guarded[n].size_bytes = 0;
            guarded[n].start = NULL;
            return;
        }
    }
}
