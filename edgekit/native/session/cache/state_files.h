// A sequence and its cache as a file, which docs/reference/bundle.md describes.
#pragma once

#include "copies.h"

enum { MOST_SAVED_SNAPSHOTS = 2 };

// Refuses a path that holds anything but a state.
void check_may_replace(scope *s, const char *path);
// Writes what the decoder holds, which is all of its sequence, with these earlier states. It
// replaces the file only once the new one is whole.
void write_state_file(scope *s, const char *path, struct digest identity, struct decoder *decoder,
                      const struct snapshots *snapshots);
// Returns a copy that the decoder can take. It lies in the file, which stays mapped in `s`.
struct copy read_state_file(scope *s, const char *path, struct digest identity,
                            const struct decoder *decoder);
