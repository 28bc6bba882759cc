// The activations of a product: some pixels, each with the patch that its window covers.
#pragma once

#include "running.h"

struct window {
    uint32_t WINDOW_SIZES;
};

// Where a thread keeps some pixels' patches in its scratch memory, in bytes from its start.
struct patches {
    enum arithmetic arithmetic;
    struct window window;
    const struct view *x;
    uint32_t columns;
    uint64_t codes, scales, copies, pointers, squads_offsets, offsets, widened;
};

// Adds room for the patches of so many pixels to a layout. `window` has x's channels.
struct patches lay_out_patches(const struct running *run, enum arithmetic arithmetic,
                               struct window window, const struct view *x, uint32_t pixels,
                               uint64_t *size_bytes);

// Takes the output pixels [first, end) of the picture at `x`, and rounds them if they are to be.
// `gate` may be NULL.
void take_patches(const struct running *run, const struct patches *patches, uint8_t *scratch,
                  const float *x, const float *gate, uint32_t first, uint32_t end);

// Gives a product its columns, and widens its weights if they are to be.
void prepare_weights(const struct running *run, const struct patches *patches, uint8_t *scratch,
                     struct pixel_product *product);
// Multiplies the taken pixels [first, end), where `first` begins a squad. `places` are of all.
void multiply_patches(const struct running *run, const struct patches *patches,
                      const uint8_t *scratch, const struct pixel_product *product, uint32_t first,
                      uint32_t end);
