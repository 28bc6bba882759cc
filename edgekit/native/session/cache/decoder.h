// A sequence of tokens, and how much of it a part's cache holds.
//
// A caller names the whole sequence that it wants, and the decoder computes only what it lacks. It
// goes back, evicts and restores recurrent states as that needs.
#pragma once

#include "entries.h"
#include "session/job.h"
#include "snapshots.h"
#include "text/prompts/prompt.h"

// A key is the token's id, or a tile's key where that tile's embeddings take the token's place.
struct tokens {
    int32_t *ids;
    int64_t *keys;
    size_t count;
};

struct decoder {
    struct part *part;
    uint32_t vocab_size;
    // The longest sequence. It is more than the part's slots if the cache evicts.
    size_t capacity;
    struct tokens tokens;
    // The slots that are computed, and the tokens before them that have been evicted.
    size_t held, evicted;
    // The same before the latest call, to go back to if that call was interrupted.
    size_t held_before;
    // The version changes whenever the sequence does.
    uint64_t version;

    bool evicts;
    struct kept kept;
    // Set if the entries can be moved. Otherwise the latest ones are computed again.
    bool moves_entries;
    rope_list ropes;
    // With fewer entries than this, a fresh sequence would not have been evicted from yet.
    size_t fewest_entries;

    bool is_recurrent;
    // The slots that the recurrent state has seen.
    size_t seen;
    struct snapshots snapshots;
};

// A sequence to compute, and the logits that are wanted of it.
struct goal {
    struct tokens tokens;
    // Receives a row for each token from `first_row` on. Those before `next_row` are there.
    float *rows;
    size_t first_row, next_row;
    // The decoder's sequence is longer, and stays so.
    bool keeps_rest;
    // No pause comes before the goal is reached.
    bool is_urgent;
    // NULL, or the prompt that has the tiles. Those of the latest tile lie in the job's arena.
    const struct prompt *prompt;
    int64_t embedded_key;
    float *embeddings;
    struct arena *tile_arena;
};

enum eviction_policy { NO_EVICTION, EVICT_BY_WINDOW, EVICT_BY_SCORE, EVICT_AS_DRAFT };

// The part must be ready to compute. The decoder lasts as long as the arena of `s`.
struct decoder *new_decoder(scope *s, struct part *part, size_t capacity,
                            enum eviction_policy policy);
struct tokens new_tokens(scope *s, size_t capacity);
void copy_tokens(struct tokens *to, const struct tokens *from, size_t first, size_t end);
void push_token(struct tokens *tokens, int32_t id);
size_t shared_length(const struct tokens *one, const struct tokens *other);

// Sets the sequence of a goal, and asks for the logits after its last `rows` tokens.
void aim(struct goal *goal, struct tokens tokens, float *output, size_t rows);
// Takes one step towards a goal, and returns true once it has been reached. So call it in each run
// of a phase until then.
bool reach(scope *s, job *job, struct decoder *decoder, struct goal *goal);

// Returns how many of the first `length` tokens going back there would not compute again.
size_t resumes_at(struct decoder *decoder, size_t length);
// Forgets all but the first `length` tokens.
void truncate_decoder(struct decoder *decoder, size_t length);
// Brings the recurrent state to a place from which the cache can go on, and computes nothing.
void settle_decoder(struct decoder *decoder);
// Keeps a copy of the recurrent state, as it is after the slots that are held.
void take_snapshot(scope *s, struct decoder *decoder);
// Returns how many tokens could follow a sequence and be taken back. It is below 0 in prefill.
int64_t room_after(const struct decoder *decoder, const struct tokens *tokens);
// Returns the encoder's call for a tile, with room for its embeddings.
edgekit_call call_of_tile(scope *s, const json *text, const struct tile *tile);
