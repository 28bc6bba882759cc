#include "batch.h"

size_t granted_tokens(job *job, const struct part *part, size_t wanted) {
    struct batching *own = &job->batching;
    if (!own->is_on || part->is_lent) {
        return wanted;
    }
    if (own->granted && own->role == part->role) {
        return MIN(wanted, own->granted);
    }
    own->waits = true;
    own->role = part->role;
    own->wanted = (uint32_t)wanted;
    return 0;
}

// Every reply that decodes gets its token. Prompts share what is left of one chunk, the earliest
// first, so that no reply ever pauses for longer than a chunk takes.
static void share_out(job *const *jobs, uint32_t count, edgekit_role role) {
    uint32_t chunk = MAX(jobs[0]->home->parts[role].chunk, 1U);
    uint32_t decoding = 0;
    for (size_t n = 0; n < count; n++) {
        const struct batching *own = &jobs[n]->batching;
        decoding += role != EDGEKIT_ENCODER && own->role == role && own->wanted == 1;
    }
    uint32_t left = chunk - MIN(decoding, chunk / 2);
    for (size_t n = 0; n < count; n++) {
        struct batching *own = &jobs[n]->batching;
        if (own->role == role) {
            bool decodes = role != EDGEKIT_ENCODER && own->wanted == 1;
            own->granted = decodes ? 1 : MIN(own->wanted, left);
            left -= decodes ? 0 : own->granted;
        }
    }
}

static void compute_shares(job *const *jobs, uint32_t count, edgekit_role role) {
    job *posting[MOST_CALLS];
    uint32_t posted = 0;
    share_out(jobs, count, role);
    for (size_t n = 0; n < count; n++) {
        if (jobs[n]->batching.granted) {
            run_phases(jobs[n]);
            jobs[n]->batching.granted = 0;
        }
        if (jobs[n]->posted_part) {
            posting[posted++] = jobs[n];
        }
    }
    if (posted) {
        compute_posted(posting, posted);
    }
}

// Returns the first job that has something for the caller, or `count` once all of them wait.
static uint32_t first_with_news(job *const *jobs, uint32_t count) {
    for (uint32_t n = 0; n < count; n++) {
        bool has_asked = jobs[n]->batching.wanted && !is_cancelled(jobs[n]);
        if (!has_news(jobs[n]) && !has_asked) {
            run_phases(jobs[n]);
        }
        if (has_news(jobs[n])) {
            return n;
        }
    }
    return count;
}

struct fault step_batch(job *const *jobs, uint32_t count, uint32_t *index, edgekit_event *event) {
    edgekit_model *model = jobs[0]->home;
    uint64_t floats = begin_turn(model);
    for (size_t n = 0; n < count; n++) {
        jobs[n]->batching.is_on = true;
        jobs[n]->batching.is_crowded = count > 1 && model->info.parallel > 1;
    }
    *index = first_with_news(jobs, count);
    for (size_t role = 0; *index == count && role < EDGEKIT_ROLES; role++) {
        compute_shares(jobs, count, (edgekit_role)role);
    }
    end_turn(model, floats);
    if (*index < count) {
        return give_news(jobs[*index], event);
    }
    *event = (edgekit_event){.kind = EDGEKIT_PAUSE};
    return (struct fault){0};
}
