// Reading a tile's lines of codes, for the kernels that use vector instructions.
#pragma once

#include "vector.h"

typedef uint8_t line_t __attribute__((vector_size(LINE)));

enum { GROUPS = 4, STEP = GROUPS * GROUP };

// Sixteen columns of a tile's 16 rows. Each group is read only when it is used, to spare registers.
struct codes {
    const uint8_t *strip;
    uint32_t bits, first_group;
};

INLINE line_t line_at(const uint8_t *strip, size_t index) {
    line_t line;
    __builtin_memcpy(&line, __builtin_assume_aligned(strip + index * LINE, LINE), sizeof line);
    return line;
}

// Moves `count` bits of each byte from one place to another, and clears the rest.
INLINE line_t field(line_t line, uint32_t count, uint32_t from, uint32_t to) {
    uint8_t mask = (uint8_t)(((1U << count) - 1) << to);
    return (from > to ? line >> (uint8_t)(from - to) : line << (uint8_t)(to - from)) & mask;
}

// Returns four columns, with one byte for each code.
INLINE line_t group_of(struct codes of, size_t index) {
    const uint8_t *strip = of.strip;
    uint32_t bits = of.bits;
    uint32_t group = of.first_group + (uint32_t)index;
    if (bits == 8) {
        return line_at(strip, group);
    }
    if (bits == 2) {
        return field(line_at(strip, group / 4), 2, group % 4 * 2, 0);
    }
    line_t codes = field(line_at(strip, group / 2), 4, group % 2 * 4, 0);
    if (bits & 2) {
        codes |= field(line_at(strip, 4 + group / 4), 2, group % 4 * 2, 4);
    }
    if (bits & 1) {
        codes |= field(line_at(strip, bits - 1), 1, group, bits - 1);
    }
    return codes;
}
