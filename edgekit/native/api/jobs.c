// Starting and stepping jobs.
#include "calls.h"
#include "session/batches/batch.h"

struct running {
    edgekit_model *model;
    const edgekit_work *work;
    int (*on_chunk)(const char *chunk, void *context);
    void *context;
    const char *result;
};

static void run(scope *s, void *context) {
    struct running *running = context;
    running->result =
        run_work(s, running->model, running->work, running->on_chunk, running->context);
}

edgekit_code edgekit_run(edgekit_model *model, const edgekit_work *work,
                         int (*on_chunk)(const char *chunk, void *context), void *context,
                         const char **result, edgekit_error *error) {
    struct running running = {model, work, on_chunk, context, NULL};
    edgekit_code code = returning_call(model, error, run, &running);
    if (result) {
        *result = running.result;
    }
    return code;
}

struct starting {
    edgekit_model *model;
    const edgekit_work *work;
    job **job;
};

static void start(scope *s, void *context) {
    const struct starting *starting = context;
    require(s, (void *)starting->job, "job");
    *starting->job = NULL;
    job **owned = new_job(s, starting->model, starting->work);
    *starting->job = *owned;
    *owned = NULL;
}

edgekit_code edgekit_start(edgekit_model *model, const edgekit_work *work, edgekit_job **job,
                           edgekit_error *error) {
    return api_call(error, start, &(struct starting){model, work, job});
}

edgekit_code edgekit_step(edgekit_job *job, edgekit_event *event, edgekit_error *error) {
    if (event) {
        *event = (edgekit_event){0};
    }
    if (!job || !event || job->has_ended) {
        return report(error,
                      (struct fault){EDGEKIT_BAD_ARGUMENT,
                                     "This needs a job that has not ended, and an event.", 0});
    }
    return report(error, step_any(job, event));
}

static bool is_batch(job *const *jobs, uint32_t count) {
    bool is_good = jobs && count && count <= MOST_CALLS;
    for (size_t n = 0; is_good && n < count; n++) {
        is_good = jobs[n] && !jobs[n]->has_ended && jobs[n]->home == jobs[0]->home &&
                  job_kind_named(jobs[n]->work.kind)->replies;
        for (size_t other = 0; other < n; other++) {
            is_good &= jobs[other] != jobs[n];
        }
    }
    return is_good;
}

edgekit_code edgekit_step_batch(edgekit_job *const *jobs, uint32_t count, uint32_t *index,
                                edgekit_event *event, edgekit_error *error) {
    if (event) {
        *event = (edgekit_event){0};
    }
    if (index) {
        *index = count;
    }
    if (!index || !event || !is_batch(jobs, count)) {
        return report(error, (struct fault){EDGEKIT_BAD_ARGUMENT,
                                            "This needs an index, an event, and from 1 to 256 "
                                            "replies of one model that have not ended.",
                                            0});
    }
    return report(error, step_batch(jobs, count, index, event));
}

struct answering {
    job *job;
    const char *answer;
};

static void take_answer(scope *s, void *context) {
    const struct answering *answering = context;
    require(s, answering->job, "job");
    answer_job(s, answering->job, answering->answer);
}

edgekit_code edgekit_answer(edgekit_job *job, const char *answer, edgekit_error *error) {
    return api_call(error, take_answer, &(struct answering){job, answer});
}

void edgekit_stop(edgekit_job *job) {
    if (job) {
        job->is_stopped = true;
    }
}

void edgekit_cancel(edgekit_model *model, int cancelled) {
    if (model) {
        model->is_cancelled = cancelled;
    }
}

void edgekit_free_job(edgekit_job *job) {
    if (job) {
        free_job(job);
    }
}
