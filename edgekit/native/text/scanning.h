// What small scanners of a string are made of.
#pragma once

#include "base/text.h"

#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LETTERS LOWER_CASE UPPER_CASE

// Unlike strchr, this does not find a string's end.
static inline bool is_one_of(char byte, const char *bytes) {
    return byte && strchr(bytes, byte);
}

// Moves past a text if it comes next.
static inline bool skips(const char **at, const char *text) {
    bool is_next = starts_with(*at, text);
    *at += is_next ? strlen(text) : 0;
    return is_next;
}

// This stops at the string's end.
static inline const char *after_characters(const char *at, size_t count) {
    for (; *at && count; count--) {
        next_character(&at);
    }
    return at;
}

// Reads the digits that come next, of which there may be none, or more than an integer holds.
static inline double take_digits(const char **at) {
    double number = 0;
    for (; is_one_of(**at, DIGITS); ++*at) {
        number = 10 * number + (**at - '0');
    }
    return number;
}

// Returns the value of the next `digits` hexadecimal digits, or -1 if there are fewer.
static inline int64_t hex_number(const char *at, size_t digits) {
    int64_t number = 0;
    for (; digits; digits--, at++) {
        if (!is_one_of(*at, DIGITS "abcdefABCDEF")) {
            return -1;
        }
        number = 16 * number + (*at <= '9' ? *at - '0' : (*at | ' ') - 'a' + 10);
    }
    return number;
}
