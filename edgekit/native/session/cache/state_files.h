// A sequence and its cache as a file, whose numbers are little-endian. It holds:
//
//   8 bytes       "edgekitS"
//   4 and 4       The version, and the number of tokens
//   64            In hexadecimal, the SHA-256 of the joined "sha256" of the decode part's files
//   4 for each    The tokens' ids
//   Then          Their KV cache and the recurrent state after them, as the bundle implies
//   In version 2  Up to twice, a smaller number of tokens in 4 bytes and the state after them. The
//                 same prompt again needs the state before its last token.
//   4             The CRC-32 of all the above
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
