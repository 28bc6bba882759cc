// Printing events, the last of which may say why the job failed.
#include "runner.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void begin_event(const char *name) {
    printf("{\"event\":\"%s\"", name);
}

void put_text(const char *key, const char *text) {
    printf(",\"%s\":\"", key);
    for (; *text; text++) {
        if ((uint8_t)*text < ' ' || *text == '"' || *text == '\\') {
            printf("\\u%04x", *text);
        } else {
            printf("%c", *text);
        }
    }
    printf("\"");
}

void put_number(const char *key, double number) {
    printf(",\"%s\":%.17g", key, number);
}

void put_value(const char *key, const char *value) {
    printf(",\"%s\":%s", key, value);
}

void end_event(void) {
    if (puts("}") == EOF || fflush(stdout)) {
        perror("The runner cannot write its results");
        exit(FAILED);
    }
}

void give_up(int exit_code, const char *cause, const char *format, ...) {
    char message[2 * PATH_BYTES];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(message, sizeof message, format, values);
    va_end(values);
    begin_event("failed");
    put_text("message", message);
    put_number("exit_code", exit_code);
    if (cause) {
        put_text("cause", cause);
    }
    end_event();
    exit(exit_code);
}

void expect(edgekit_code code, const edgekit_error *error) {
    if (code == EDGEKIT_OUT_OF_MEMORY) {
        give_up(FAILED, "out-of-memory", "%s", error->message);
    }
    if (code) {
        give_up(code == EDGEKIT_NOT_FINITE ? FAILED : BAD_INPUT, NULL, "%s", error->message);
    }
}

void *allocated(size_t count, size_t size_bytes) {
    void *memory = calloc(count, size_bytes);
    if (!memory) {
        give_up(FAILED, "out-of-memory", "The runner ran out of memory.");
    }
    return memory;
}
