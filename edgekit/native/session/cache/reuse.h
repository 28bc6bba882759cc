// What a prompt may reuse of the sequences that were computed before it.
//
// Reuse shows, in the count of cached tokens and in the time. A caller who is allowed to reuse
// token by token can therefore read an earlier prompt, by guessing one token after another.
#pragma once

#include "copies.h"

// Where a sequence came from. Only sequences of equal `salt` and `reuse` share anything. All zeros
// are the origin of every sequence whose caller sets nothing apart.
struct origin {
    const char *salt;
    enum reuse reuse;
    // With REUSE_MESSAGES, a digest of each message. The reply's comes last.
    digest_list messages;
};

// The sequences that decoders had to drop, which stay in memory in case a prompt begins like one.
struct kept_prefixes {
    double budget_bytes;
    // The one that was used longest ago.
    struct kept_prefix *first;
};

// The sequence that a decoder holds, and the earlier ones.
struct prefixes {
    struct decoder *decoder;
    struct origin origin;
    struct arena origin_arena;
    struct kept_prefixes *kept;
};

// Measures how much a prompt may reuse of the decoder's own sequence, in tokens. With
// REUSE_MESSAGES it counts messages, so that nothing shows which tokens of a later one are equal.
size_t in_common_with_live(const struct prefixes *prefixes, const struct tokens *tokens,
                           const struct origin *origin);
// Returns the most messages that any earlier sequence has in common with an origin.
size_t most_equal_messages(const struct prefixes *prefixes, const struct origin *origin);
// Gives the decoder all that a sequence may reuse, but no more than `most` tokens, and returns how
// many that is. `from_live` receives how many of them the decoder had already.
size_t reuse_prefix(scope *s, struct prefixes *prefixes, const struct tokens *tokens,
                    const struct origin *origin, size_t most, size_t *from_live);
void set_origin(scope *s, struct prefixes *prefixes, const struct origin *origin);
void forget_prefixes(struct kept_prefixes *kept);
