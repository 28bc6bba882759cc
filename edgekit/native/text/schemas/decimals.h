// Exact decimal numbers, as a double would round the bounds of a schema.
#pragma once

#include "base/json.h"

// A schema's number has at most this many digits on each side of its point.
enum { MOST_DECIMAL_DIGITS = 1000 };

struct decimal {
    // Zero is not negative.
    bool is_negative;
    // The digits before the point have no leading zero, and those after it no trailing one. So
    // both are empty for 0.
    const char *whole, *fraction;
};

#define DECIMAL_ZERO ((struct decimal){false, "", ""})

// Says whether a number, as JSON spells it, is within MOST_DECIMAL_DIGITS.
bool is_decimal(const char *spelled);
// Takes a spelling that has passed `is_decimal`.
struct decimal decimal_of(scope *s, const char *spelled);
json *json_of_decimal(scope *s, struct decimal number);
// Returns a number that is less than 0, 0 or more, as `strcmp` does.
int compare_decimals(struct decimal one, struct decimal other);
struct decimal negated(struct decimal number);

// Returns the digits of a number's size, cut or filled up to so many places after its point.
const char *digits_to(scope *s, struct decimal number, size_t places);
// Adds units of the last of `places` to the number's size, which must not fall below 0.
struct decimal enlarged(scope *s, struct decimal number, size_t places, int64_t units);
// These round to a multiple of `units` of the last of `places`. `units` is from 1 to 10^18.
struct decimal rounded_down(scope *s, struct decimal number, size_t places, int64_t units);
struct decimal rounded_up(scope *s, struct decimal number, size_t places, int64_t units);
// Returns the exponent of the greatest power of ten that is not above a positive number.
int64_t power_below(struct decimal number);
