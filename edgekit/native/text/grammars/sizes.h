// How much text a pattern or a rule demands, which llguidance's own limits do not cover.
//
// The library spells out all forced text at once, so a few nested counts would hold it up for
// hours. Its work on a run of optional pieces grows with the square of their number.
#pragma once

#include "base/text.h"

enum { MOST_DEMANDED = 1 << 18 };

// The figures are floats, as they may pass any integer.
struct size {
    // The length of the shortest text that an expression matches, or less.
    double characters;
    // For an expression that may match nothing, how many optional pieces it has in a row.
    double optional;
};

// Measures an expression, which it is given piece by piece. It starts as zeros. Any pieces at all
// will do, as the library names the faults of their syntax later.
struct measure {
    // The greatest figures that any part has had.
    struct size most;
    LIST(struct open_group) groups;
};

void measure_piece(scope *s, struct measure *measure, struct size size);
// The piece before comes at least this many times.
void measure_count(scope *s, struct measure *measure, double least);
// Takes a round bracket, or one of the operators |, & and ~.
void measure_mark(scope *s, struct measure *measure, char mark);
// Returns the size of the expression. The next piece then begins another one.
struct size end_measure(scope *s, struct measure *measure);
// Returns the limit that these figures are past, or "".
const char *fault_in_size(scope *s, struct size most);

// Reads a count of Lark or of a regular expression, such as + or {2,5}, if one comes next.
bool takes_count(const char **at, double *least);

struct regex_size {
    struct size size;
    // The limit that the regular expression is past, or "".
    const char *fault;
};

struct regex_size size_of_regex(scope *s, const char *pattern);

static inline const char *fault_in_regex_size(scope *s, const char *pattern) {
    return size_of_regex(s, pattern).fault;
}
