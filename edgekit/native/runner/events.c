// Printing events, the last of which may say why the job failed.
#include "runner.h"

enum { FAILED = 1, BAD_INPUT = 2 };

void print_event(scope *s, const json *event) {
    if (puts(json_write(s, event)) == EOF || fflush(stdout)) {
        perror("The runner cannot write its results");
        exit(FAILED);
    }
}

void fail_as_wrong(scope *s, const char *bundle, const char *how) {
    static const json CAUSE = {.kind = JSON_STRING, .text = "wrong-results"};
    const char *message = format(
        s, "%s computes wrong results on this machine, so it was not timed: %s.", bundle, how);
    fail_with(s, (struct fault){EDGEKIT_NOT_FINITE, message, &CAUSE});
}

void fail_as_other_bits(scope *s, const char *bundle) {
    fail_as_wrong(s, bundle,
                  "its reference outputs are off by some bits, and no difference is allowed");
}

static int exit_code_of(const struct fault *fault) {
    bool is_failure = fault->code == EDGEKIT_OUT_OF_MEMORY || fault->code == EDGEKIT_NOT_FINITE;
    return is_failure ? FAILED : BAD_INPUT;
}

static void say_failed(scope *s, void *context) {
    const struct fault *fault = context;
    bool lacks_memory = fault->code == EDGEKIT_OUT_OF_MEMORY;
    SAY(s, "failed", {"message", json_string(s, fault->message)},
        {"exit_code", json_integer(s, exit_code_of(fault))},
        {"cause", lacks_memory ? json_string(s, "out-of-memory") : fault->details});
}

int print_failure(struct fault fault) {
    struct arena arena = {0};
    attempt_all(&(scope){.arena = &arena}, say_failed, &fault);
    clear_arena(&arena);
    return exit_code_of(&fault);
}
