#include "text.h"

struct decimal decimal(uint64_t number) {
    struct decimal written = {{0}};
    size_t count = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10) {
        count++;
    }
    for (; count; number /= 10) {
        written.digits[--count] = (char)('0' + number % 10);
    }
    return written;
}

int join(char *out, size_t room, const char *const *words) {
    size_t used = 0;
    for (; *words; words++) {
        for (const char *letter = *words; *letter; letter++) {
            if (used + 1 == room) {
                while (used && out[used - 1] & 0x80) { // No half of a UTF-8 character may stay.
                    used--;
                }
                out[used] = 0;
                return 0;
            }
            out[used++] = *letter;
        }
    }
    out[used] = 0;
    return 1;
}

edgekit_code fail(edgekit_error *error, edgekit_code code, const char *const *words) {
    if (error) {
        error->code = code;
        join(error->message, sizeof error->message, words);
        // A bundle's own text must not drive a terminal.
        for (char *letter = error->message; *letter; letter++) {
            if ((uint8_t)*letter < ' ') {
                *letter = '?';
            }
        }
    }
    return code;
}
