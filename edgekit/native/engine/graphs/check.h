// A graph's program is untrusted. These checks leave it no way to reach outside its memory.
#pragma once

#include "format.h"

// The tables, in a copy that stays as it was checked.
struct tables {
    struct graph_header header;
    // The inputs, and then the outputs. The other tables follow in the same allocation.
    struct port *ports;
    struct graph_instruction *instructions;
    const struct formula *formulas;
    const struct patch *patches;
    const char *names;
};

struct buffer {
    float *start;
    uint64_t floats;
    bool is_written;
};

// Each returns NULL, or the fault.
const char *read_tables(const uint8_t *file, size_t file_bytes, struct tables *tables);
// Sets the open sizes from the inputs' shapes.
const char *settle_sizes(struct tables *tables, edgekit_tensors inputs);
// Checks the ports and the instructions, and finds how large each buffer must be.
const char *measure_buffers(const struct tables *tables, size_t file_bytes, struct buffer *buffers);

// Returns a checked port's number of floats.
uint64_t floats_in(const struct port *port);
