#include "lanes.h"

#include "session/session.h"

// Among lanes that save equally much, a new prompt takes the one that has been free the longest.
static edgekit_model *best_free_lane(edgekit_model *home, const struct tokens *tokens,
                                     const struct origin *origin) {
    edgekit_model *best = NULL;
    size_t most = 0;
    for (edgekit_model *lane = home; lane; lane = lane->next_lane) {
        if (lane->is_taken) {
            continue;
        }
        size_t common = in_common_with_live(&lane->session->prefixes, tokens, origin);
        if (!best || common > most || (common == most && lane->left_at < best->left_at)) {
            best = lane;
            most = common;
        }
    }
    return best;
}

static void close_lane(edgekit_model *lane) {
    clear_arena(&lane->arena);
    free(lane);
}

static void start_lane(scope *s, void *lane) {
    start_model(s, lane);
}

// Returns NULL if the model may have no more lanes, or there is no memory for one.
static edgekit_model *new_lane(scope *s, edgekit_model *home) {
    uint32_t count = 0;
    for (const edgekit_model *each = home; each; each = each->next_lane) {
        count++;
    }
    edgekit_model *lane = count < home->info.parallel ? calloc(1, sizeof *lane) : NULL;
    if (!lane) {
        return NULL;
    }
    lane->shared = home->shared;
    if (attempt_all(IN_ARENA(s, &lane->arena), start_lane, lane).code) {
        close_lane(lane);
        return NULL;
    }
    lane->session->prefixes.kept = home->session->prefixes.kept;
    lane->next_lane = home->next_lane;
    home->next_lane = lane;
    return lane;
}

bool take_lane(scope *s, job *job, const struct tokens *tokens, const struct origin *origin) {
    if (!job->batching.is_on || job->batching.has_lane) {
        return true;
    }
    edgekit_model *lane = best_free_lane(job->home, tokens, origin);
    lane = lane ? lane : new_lane(s, job->home);
    if (!lane) {
        job->batching.waits = true;
        return false;
    }
    lane->is_taken = job->batching.has_lane = true;
    job->model = lane;
    return true;
}

void leave_lane(job *job) {
    if (job->batching.has_lane) {
        job->model->is_taken = job->batching.has_lane = false;
        job->model->left_at = ++job->home->lanes_left;
        job->model = job->home;
    }
}

void close_lanes(edgekit_model *model, bool even_if_taken) {
    for (edgekit_model **link = &model->next_lane; *link;) {
        edgekit_model *lane = *link;
        if (lane->is_taken && !even_if_taken) {
            link = &lane->next_lane;
        } else {
            *link = lane->next_lane;
            close_lane(lane);
        }
    }
}
