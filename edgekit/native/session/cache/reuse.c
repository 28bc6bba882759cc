#include "reuse.h"

// Copying a cache pays only if it saves computing this many tokens.
enum { FEWEST_TOKENS = 32 };

struct kept_prefix {
    struct kept_prefix *next;
    struct copy copy;
    struct origin origin;
    // The entry itself lies in this too.
    struct arena arena;
};

static struct origin origin_copied(scope *s, const struct origin *origin) {
    struct origin copy = {.salt = copied(s, origin->salt ? origin->salt : ""),
                          .reuse = origin->reuse};
    PUSH_ALL(s, &copy.messages, origin->messages.items, origin->messages.count);
    return copy;
}

void set_origin(scope *s, struct prefixes *prefixes, const struct origin *origin) {
    prefixes->origin = (struct origin){.reuse = REUSE_NONE}; // In case memory runs out.
    clear_arena(&prefixes->origin_arena);
    prefixes->origin = origin_copied(IN_ARENA(s, &prefixes->origin_arena), origin);
}

static bool may_share(const struct origin *one, const struct origin *other) {
    return equal(one->salt ? one->salt : "", other->salt ? other->salt : "") &&
           one->reuse == other->reuse && one->reuse != REUSE_NONE;
}

static size_t equal_messages(const struct origin *one, const struct origin *other) {
    size_t most = may_share(one, other) ? MIN(one->messages.count, other->messages.count) : 0;
    size_t count = 0;
    while (count < most &&
           equal(one->messages.items[count].hex, other->messages.items[count].hex)) {
        count++;
    }
    return count;
}

size_t in_common_with_live(const struct prefixes *prefixes, const struct tokens *tokens,
                           const struct origin *origin) {
    if (origin->reuse == REUSE_MESSAGES) {
        return equal_messages(origin, &prefixes->origin);
    }
    return may_share(origin, &prefixes->origin) ? shared_length(tokens, &prefixes->decoder->tokens)
                                                : 0;
}

size_t most_equal_messages(const struct prefixes *prefixes, const struct origin *origin) {
    size_t most = equal_messages(origin, &prefixes->origin);
    for (const struct kept_prefix *each = prefixes->kept->first; each; each = each->next) {
        most = MAX(most, equal_messages(origin, &each->origin));
    }
    return most;
}

// With REUSE_MESSAGES, only the sequences that have the most messages in common may be reused.
static bool is_allowed(const struct origin *origin, const struct origin *earlier, size_t messages) {
    if (origin->reuse == REUSE_MESSAGES) {
        return messages && equal_messages(origin, earlier) == messages;
    }
    return may_share(origin, earlier);
}

static struct kept_prefix *taken_out(struct kept_prefix **link) {
    struct kept_prefix *entry = *link;
    *link = entry->next;
    entry->next = NULL;
    return entry;
}

static void put_last(struct prefixes *prefixes, struct kept_prefix *entry) {
    struct kept_prefix **link = &prefixes->kept->first;
    while (*link) {
        link = &(*link)->next;
    }
    *link = entry;
}

static void drop(struct kept_prefix **link) {
    clear_arena(&taken_out(link)->arena);
}

void forget_prefixes(struct kept_prefixes *kept) {
    while (kept->first) {
        drop(&kept->first);
    }
}

static void make_room(struct prefixes *prefixes, uint64_t size_bytes) {
    for (const struct kept_prefix *each = prefixes->kept->first; each; each = each->next) {
        size_bytes += each->copy.size_bytes;
    }
    while (prefixes->kept->first && (double)size_bytes > prefixes->kept->budget_bytes) {
        size_bytes -= prefixes->kept->first->copy.size_bytes;
        drop(&prefixes->kept->first);
    }
}

// Says whether the live sequence makes an entry useless. A loss shows, so origins count too.
static bool all_but_repeats(struct prefixes *prefixes, const struct kept_prefix *old) {
    size_t messages = old->origin.messages.count;
    size_t asked = messages > 1 ? messages - 1 : messages; // The reply does not count.
    size_t shared = shared_length(&prefixes->decoder->tokens, &old->copy.tokens);
    return may_share(&prefixes->origin, &old->origin) &&
           equal_messages(&prefixes->origin, &old->origin) >= asked &&
           old->copy.tokens.count - resumes_at(prefixes->decoder, shared) < FEWEST_TOKENS;
}

static void add_entry(scope *s, void *context) {
    struct prefixes *prefixes = context;
    struct kept_prefix *entry = NEW(s, struct kept_prefix);
    entry->copy = copy_of(s, prefixes->decoder);
    entry->origin = origin_copied(s, &prefixes->origin);
    entry->arena = *s->arena;
    put_last(prefixes, entry);
}

// Keeping a sequence only saves time, so one that cannot be copied is let go.
static void keep_live(scope *s, struct prefixes *prefixes) {
    uint64_t size_bytes = entry_bytes(prefixes->decoder->part, (uint32_t)prefixes->decoder->held);
    if ((double)size_bytes > prefixes->kept->budget_bytes) {
        return;
    }
    for (struct kept_prefix **link = &prefixes->kept->first; *link;) {
        if (all_but_repeats(prefixes, *link)) {
            drop(link);
        } else {
            link = &(*link)->next;
        }
    }
    make_room(prefixes, size_bytes);
    struct arena arena = {0};
    if (attempt_all(IN_ARENA(s, &arena), add_entry, prefixes).code) {
        clear_arena(&arena);
    }
    make_room(prefixes, 0);
}

struct restoring {
    struct decoder *decoder;
    const struct copy *copy;
};

static void restore(scope *s, void *context) {
    const struct restoring *restoring = context;
    restore_copy(s, restoring->decoder, restoring->copy);
}

size_t reuse_prefix(scope *s, struct prefixes *prefixes, const struct tokens *tokens,
                    const struct origin *origin, size_t most, size_t *from_live) {
    struct decoder *decoder = prefixes->decoder;
    size_t messages = most_equal_messages(prefixes, origin);
    size_t shared = MIN(shared_length(tokens, &decoder->tokens), most);
    size_t live = is_allowed(origin, &prefixes->origin, messages) ? resumes_at(decoder, shared) : 0;
    size_t length = live;
    struct kept_prefix **best = NULL;
    for (struct kept_prefix **link = &prefixes->kept->first; *link; link = &(*link)->next) {
        const struct copy *copy = &(*link)->copy;
        size_t saved = copy_resumes_at(copy, MIN(shared_length(tokens, &copy->tokens), most));
        if (is_allowed(origin, &(*link)->origin, messages) && saved > length &&
            saved >= live + FEWEST_TOKENS) {
            best = link;
            length = saved;
        }
    }
    struct kept_prefix *chosen = best ? taken_out(best) : NULL;
    if (decoder->tokens.count - live >= FEWEST_TOKENS && prefixes->origin.reuse != REUSE_NONE &&
        can_be_copied(decoder)) {
        keep_live(s, prefixes);
    }
    if (chosen) {
        length =
            attempt_all(s, restore, &(struct restoring){decoder, &chosen->copy}).code ? 0 : length;
        if (chosen->copy.tokens.count - length >= FEWEST_TOKENS) { // Much of it is left unused.
            put_last(prefixes, chosen);
            make_room(prefixes, 0);
        } else {
            clear_arena(&chosen->arena);
        }
    }
    truncate_decoder(decoder, length);
    set_origin(s, prefixes, origin);
    *from_live = live;
    return length;
}
