// The file of a graph's program: a header, weights, and then the tables in the header's order. All
// is little-endian. docs/reference/engine.md describes it, and emitters/graphs writes it.
#pragma once

#include "engine/kernels/pixels.h"

#define GRAPH_MAGIC 0x4774696B65676465 // "edgekitG"

// A change in the order of any rounding needs a new number, as it changes the outputs' bits.
enum { GRAPH_ARITHMETIC = 1 };

struct graph_header {
    uint64_t magic;
    uint32_t arithmetic, buffers;
    uint32_t inputs, outputs, instructions, formulas, patches, names_bytes;
    uint64_t tables_at; // In bytes.
    uint64_t unused[2];
};

enum { AXES = 5, MOST_RANK = 7, MOST_SIZES = 20, MOST_OPERANDS = 7 };

// Any higher number is memory for activations, which is as large as its views need.
enum { NO_BUFFER, FILE_BUFFER };

// Offsets and strides count floats.
struct view {
    uint32_t buffer, offset, stride[AXES];
};

// An input or an output fills the start of its buffer.
struct port {
    uint32_t buffer, rank, shape[MOST_RANK];
};

enum operation {
#define OPERATION(kind, ...) kind,
#include "operations.h"
};

#define LISTED(...) __VA_ARGS__

struct graph_instruction {
    uint32_t kind;
    // Where its layer's name begins among the names.
    uint32_t name;
    struct bounds numbers;
    // Each kind has its sizes and its operands by name, as in `i->POOL.divisor` and `i->POOL.out`.
    union {
        struct {
            struct view operand[MOST_OPERANDS];
            uint32_t size[MOST_SIZES];
        };
#define OPERATION(kind, function, sizes, operands, ...)                                            \
    struct kind##_fields {                                                                         \
        union {                                                                                    \
            struct {                                                                               \
                struct view LISTED operands;                                                       \
            };                                                                                     \
            struct view room[MOST_OPERANDS];                                                       \
        };                                                                                         \
        uint32_t LISTED sizes;                                                                     \
    } kind;
#include "operations.h"
    };
};

// What is known of open sizes. A formula takes two earlier ones, but for the first two kinds:
// NUMBER is `a`, and SIZE_OF_INPUT is that of input `a` along axis `b`. A call whose sizes break a
// MUST_EQUAL is refused.
enum formula_kind { NUMBER, SIZE_OF_INPUT, PLUS, TIMES, FLOOR_OVER, MUST_EQUAL };

struct formula {
    uint32_t kind;
    int32_t a, b;
};

// A formula's value replaces a word, which is counted from the first port.
struct patch {
    uint32_t word, formula;
};

_Static_assert(sizeof(struct graph_header) == 64 && sizeof(struct graph_instruction) == 300,
               "no padding");
