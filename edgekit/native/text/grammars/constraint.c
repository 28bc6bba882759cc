#include "constraint.h"

#include "forcing.h"

// A longer run of forced tokens is found in parts.
enum { MOST_FORCED = 4096 };

struct constraint {
    const struct vocabulary *vocabulary;
    llg_matcher *matcher;
    struct token_guard guard;
    bool is_prepared, has_mask;
    uint32_t *mask;
    // The tokens from `next_forced` on are the only way on.
    int32_t forced[MOST_FORCED];
    size_t next_forced, forced_count;
};

static size_t mask_words(const struct vocabulary *vocabulary) {
    return (vocabulary->size + 31) / 32;
}

static void check_matcher(scope *s, const struct constraint *constraint) {
    const char *error = constraint->vocabulary->llg.matcher_get_error(constraint->matcher);
    if (error) {
        refuse(s, "The grammar cannot be followed: %s. Make it simpler.",
               cause_in_llg_message(s, error));
    }
}

struct constraint *new_constraint(scope *s, const struct vocabulary *vocabulary,
                                  const char *definition, const struct token_guard *guard) {
    struct constraint *constraint = NEW(s, struct constraint);
    constraint->vocabulary = vocabulary;
    constraint->guard = guard ? *guard : (struct token_guard){0};
    constraint->mask = NEW_ARRAY(s, uint32_t, mask_words(vocabulary));
    constraint->matcher = new_llg_matcher(s, &vocabulary->llg, vocabulary->tokens, definition);
    defer(s, vocabulary->llg.free_matcher, constraint->matcher);
    check_matcher(s, constraint);
    return constraint;
}

void constraint_prepare(scope *s, struct constraint *constraint) {
    if (constraint->is_prepared) {
        return;
    }
    const struct vocabulary *vocabulary = constraint->vocabulary;
    int32_t count = 0;
    if (!vocabulary->llg.matcher_is_stopped(constraint->matcher)) {
        count = forced_tokens(s, vocabulary, constraint->matcher, constraint->forced, MOST_FORCED);
    }
    check_matcher(s, constraint);
    if (vocabulary->llg.matcher_is_stopped(constraint->matcher)) {
        constraint->forced[0] = vocabulary->stop_ids.items[0];
        count = 1;
    }
    constraint->next_forced = 0;
    constraint->forced_count = (size_t)MAX(count, 0);
    constraint->is_prepared = true;
}

int32_t constraint_forced(const struct constraint *constraint) {
    bool is_forced = constraint->next_forced < constraint->forced_count;
    return is_forced ? constraint->forced[constraint->next_forced] : -1;
}

const uint32_t *constraint_mask(scope *s, struct constraint *constraint) {
    const struct vocabulary *vocabulary = constraint->vocabulary;
    size_t size_bytes = mask_words(vocabulary) * sizeof *constraint->mask;
    int32_t forced = constraint_forced(constraint);
    if (forced >= 0) {
        memset(constraint->mask, 0, size_bytes);
        constraint->mask[forced / 32] = 1U << forced % 32;
    } else if (!constraint->has_mask) {
        vocabulary->llg.matcher_compute_mask_into(constraint->matcher, constraint->mask,
                                                  size_bytes);
        check_matcher(s, constraint);
        constraint->has_mask = true;
    }
    return constraint->mask;
}

bool constraint_refuses(scope *s, struct constraint *constraint, int32_t token) {
    const struct token_guard *guard = &constraint->guard;
    return guard->refuses && guard->refuses(s, guard->context, constraint, token);
}

struct token_bytes forced_after(scope *s, struct constraint *constraint, int32_t token) {
    const struct llguidance *llg = &constraint->vocabulary->llg;
    llg_matcher *trial = llg->clone_matcher(constraint->matcher);
    llg->matcher_consume_tokens(trial, &token, 1);
    struct token_bytes text = forced_text(s, constraint->vocabulary, trial, token);
    llg->free_matcher(trial);
    return text;
}

void constraint_advance(scope *s, struct constraint *constraint, int32_t token) {
    constraint->vocabulary->llg.matcher_consume_tokens(constraint->matcher, &token, 1);
    if (constraint->guard.advance) {
        constraint->guard.advance(s, constraint->guard.context, token);
    }
    bool was_forced = token == constraint_forced(constraint);
    constraint->next_forced = was_forced ? constraint->next_forced + 1 : constraint->forced_count;
    constraint->is_prepared = constraint_forced(constraint) >= 0;
    constraint->has_mask = false;
}
