#include "drafters.h"

#include "session/session.h"

enum { SEARCHED_TOKENS = 8192, LONGEST_MATCH = KINDS_OF_GUESS - 1 };

struct lookup find_match(const struct tokens *tokens) {
    const int32_t *ids = tokens->ids;
    size_t count = tokens->count;
    size_t first = count - MIN(count, (size_t)SEARCHED_TOKENS);
    struct lookup best = {0};
    for (size_t end = count - 1; end > first && best.matched < LONGEST_MATCH; end--) {
        size_t matched = 0;
        while (matched < MIN(end - first, (size_t)LONGEST_MATCH) &&
               ids[end - 1 - matched] == ids[count - 1 - matched]) {
            matched++;
        }
        best = matched > best.matched ? (struct lookup){matched, end} : best;
    }
    return best;
}

struct guess look_up(struct lookup *lookup, const int32_t *ids) {
    size_t matched = lookup->matched;
    if (!matched) {
        return (struct guess){.token = -1};
    }
    lookup->matched = MIN(matched + 1, (size_t)LONGEST_MATCH);
    return (struct guess){ids[lookup->follows++], (uint32_t)matched,
                          (double)matched / (double)(matched + 2)};
}

bool draft(scope *s, job *job, struct decoder *decoder, struct drafting *drafting,
           const struct tokens *sequence, size_t guessed, size_t capacity, struct guess *guess) {
    // Two heads may be padded differently.
    uint32_t vocab_size = MIN(decoder->vocab_size, job->model->info.vocab_size);
    if (!drafting->logits) {
        drafting->last_id =
            (int32_t)whole_in(s, decoder->part->text, "vocab_size", 1, INT32_MAX) - 1;
        drafting->tokens = new_tokens(IN_ARENA(s, &job->arena), capacity);
        drafting->logits = NEW_ARRAY(IN_ARENA(s, &job->arena), float, decoder->vocab_size);
    }
    if (!drafting->is_aimed) {
        drafting->tokens.count = drafting->settled;
        for (size_t n = drafting->settled; n < sequence->count + guessed; n++) {
            push_token(&drafting->tokens, MIN(sequence->ids[n], drafting->last_id));
        }
        drafting->settled = sequence->count;
        aim(&drafting->goal, drafting->tokens, drafting->logits, 1);
        drafting->is_aimed = true;
    }
    if (!reach(s, job, decoder, &drafting->goal)) {
        return false;
    }
    drafting->is_aimed = false;
    double sureness = 0;
    guess->token =
        likeliest_token(job->model->session->sampler, drafting->logits, vocab_size, &sureness);
    guess->kind = (uint32_t)(10 * MIN(sureness, 1) + 0.5);
    guess->prior = 0.3 + 0.065 * guess->kind;
    return true;
}
