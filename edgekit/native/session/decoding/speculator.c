#include "speculator.h"

#include "session/session.h"

enum { PRIOR_WEIGHT = 6, MEMORY = 60, LONGEST_REST = 128 };
// A plain step takes longer as the cache fills, so it is timed again this often.
enum { STEPS_PER_PLAIN = 32 };
// After this many plain steps in a row, checks get another try: a busy moment may have hit them.
enum { STEPS_TO_FORGET = 256 };
static const double FIRST_COST_OF_ROW = 0.25;
// Odds and costs are estimates, so guesses must promise to save this much of a step.
static const double LEAST_GAIN = 0.1;

static void add_sample(struct samples *samples, double value) {
    samples->values[samples->added++ % SAMPLES] = value;
}

// Of an even number of samples, `is_low` takes the lower of the middle two, and not their mean.
static double median_of(const struct samples *samples, bool is_low) {
    size_t count = MIN(samples->added, (size_t)SAMPLES);
    double sorted[SAMPLES] = {0};
    for (size_t n = 0; n < count; n++) {
        size_t place = n;
        for (; place && sorted[place - 1] > samples->values[n]; place--) {
            sorted[place] = sorted[place - 1];
        }
        sorted[place] = samples->values[n];
    }
    double low = sorted[(MAX(count, 1) - 1) / 2];
    return is_low ? low : (low + sorted[count / 2]) / 2;
}

static double in_plain_steps(const struct speculator *speculator, double seconds) {
    return seconds / MAX(median_of(&speculator->plain_s, true), 1e-9);
}

// Returns the cost of a step that checks this many guesses.
static double cost_of(const struct speculator *speculator, size_t count) {
    if (count <= MOST_GUESSES && speculator->costs[count].added) {
        return median_of(&speculator->costs[count], false);
    }
    double per_row = FIRST_COST_OF_ROW;
    bool is_known = false;
    for (size_t other = 1; other <= MOST_GUESSES; other++) {
        if (speculator->costs[other].added) {
            double each = (median_of(&speculator->costs[other], false) - 1) / (double)other;
            per_row = is_known ? MIN(per_row, each) : each;
            is_known = true;
        }
    }
    return 1 + (double)count * per_row;
}

static void add_drafter(struct speculator *speculator, struct decoder *draft) {
    speculator->drafters[speculator->drafter_count++] =
        (struct drafter){.draft = draft, .costs.added = 1, .gain = 1, .next_rest = 2};
}

void start_speculator(struct speculator *speculator, bool has_prompt_lookup) {
    speculator->since_plain = STEPS_PER_PLAIN;
    if (has_prompt_lookup) {
        add_drafter(speculator, NULL);
    }
}

void add_draft(struct speculator *speculator, struct decoder *draft) {
    add_drafter(speculator, draft);
}

void truncate_draft(struct speculator *speculator, size_t length) {
    for (size_t n = 0; n < speculator->drafter_count; n++) {
        struct decoder *draft = speculator->drafters[n].draft;
        if (draft) {
            truncate_decoder(draft, MIN(length, draft->tokens.count));
        }
    }
}

struct round new_round(const struct speculator *speculator, int64_t most) {
    bool may_guess = speculator->since_plain < STEPS_PER_PLAIN && most > 0;
    return (struct round){.most = may_guess ? (size_t)MIN(most, MOST_GUESSES) : 0};
}

// Goes on to the next drafter that is not resting, and says whether there is one.
static bool ask_next_drafter(job *job, struct round *round, const struct tokens *sequence) {
    struct speculator *speculator = &job->model->session->speculator;
    while (round->most && !round->sent && round->next_drafter < speculator->drafter_count) {
        struct drafter *drafter = &speculator->drafters[round->next_drafter++];
        if (drafter->rest) {
            drafter->rest--;
            continue;
        }
        *round = (struct round){
            .most = round->most,
            .next_drafter = round->next_drafter,
            .drafter = drafter,
            .is_guessing = true,
            .probability = 1,
            .expected = 1,
            .best_gain = LEAST_GAIN,
            .guessed_at_s = job->model->computed_s,
            .lookup = drafter->draft ? (struct lookup){0} : find_match(sequence),
        };
        return true;
    }
    return false;
}

// Adds a guess to a round, and says whether another might pay.
static bool weigh_guess(const struct speculator *speculator, struct round *round,
                        struct guess guess, double now_s) {
    struct drafter *drafter = round->drafter;
    round->guesses[round->guessed++] = guess;
    size_t count = round->guessed;
    round->probability *=
        drafter->odds[guess.kind].seen ? drafter->odds[guess.kind].share : guess.prior;
    round->expected += round->probability;
    double gain = round->expected - cost_of(speculator, count);
    if (gain > round->best_gain) {
        round->best_gain = gain;
        round->sent = count;
    }
    double latest = in_plain_steps(speculator, now_s - round->guessed_at_s);
    round->guessed_at_s = now_s;
    add_sample(&drafter->costs, latest);
    double each = median_of(&drafter->costs, true);
    // The first guess may also have read a whole prompt, which says nothing of the next.
    round->cost += MIN(latest, 3 * each);
    double next_row = (cost_of(speculator, count + 1) - 1) / (double)(count + 1);
    return count < round->most && 0.8 * round->probability >= each + next_row;
}

bool propose(scope *s, job *job, struct round *round, struct drafting *drafting,
             struct tokens *sequence, size_t capacity) {
    while (round->is_guessing || ask_next_drafter(job, round, sequence)) {
        struct guess guess = {0};
        if (!round->drafter->draft) {
            guess = look_up(&round->lookup, sequence->ids);
        } else if (!draft(s, job, round->drafter->draft, drafting, sequence, round->guessed,
                          capacity, &guess)) {
            return false;
        }
        round->is_guessing = guess.token >= 0;
        if (round->is_guessing) {
            sequence->ids[sequence->count + round->guessed] = guess.token;
            sequence->keys[sequence->count + round->guessed] = guess.token;
            round->is_guessing =
                weigh_guess(&job->model->session->speculator, round, guess, job->model->computed_s);
        }
    }
    return true;
}

static void learn_odds(struct drafter *drafter, struct guess guess, bool is_right) {
    __typeof__(*drafter->odds) *odds = &drafter->odds[guess.kind];
    odds->share = odds->seen ? odds->share : guess.prior;
    odds->seen = MIN((odds->seen ? odds->seen : PRIOR_WEIGHT) + 1, MEMORY);
    odds->share += (is_right - odds->share) / odds->seen;
}

// A draft that loses time sits out some steps, and more of them each time.
static void settle_gain(struct drafter *drafter, double saved) {
    drafter->gain += (saved - drafter->gain) / 16;
    if (drafter->gain < 0 && saved < 0) {
        drafter->rest = drafter->next_rest;
        drafter->next_rest = MIN(2 * drafter->next_rest, (uint32_t)LONGEST_REST);
    } else if (drafter->gain > 0) {
        drafter->next_rest = 2;
    }
}

void learn(struct speculator *speculator, const struct round *round, const int32_t *tokens,
           size_t count, double seconds) {
    size_t sent = round->sent;
    speculator->since_plain = sent ? speculator->since_plain + 1 : 0;
    speculator->since_check = sent ? 0 : speculator->since_check + 1;
    if (speculator->since_check == STEPS_TO_FORGET) {
        memset(speculator->costs, 0, sizeof speculator->costs);
    }
    if (sent && !speculator->costs[sent].added) {
        add_sample(&speculator->costs[sent], cost_of(speculator, sent));
    }
    add_sample(sent ? &speculator->costs[sent] : &speculator->plain_s,
               sent ? in_plain_steps(speculator, seconds) : seconds);
    // The first guess that was not sent is judged for nothing.
    for (size_t n = 0; n < MIN(round->guessed, count); n++) {
        learn_odds(round->drafter, round->guesses[n], round->guesses[n].token == tokens[n]);
    }
    if (round->drafter && round->drafter->draft) {
        settle_gain(round->drafter, (double)count - cost_of(speculator, sent) - round->cost);
    }
}
