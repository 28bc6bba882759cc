// Products in which each token has chosen its own matrices.
//
// A token has one run of inputs for each expert that it chose. The runs are sorted by expert, so
// that a chosen expert's weights are read once, and those of the others never.
#include "multiplying.h"

struct job {
    const struct step *step;
    struct matrix matrix; // The first expert's.
    uint32_t chosen, items_per_expert;
    // For each expert that was chosen, its index, and where its runs begin in the sorted list.
    uint32_t used, expert[MOST_EXPERTS], start[MOST_EXPERTS + 1];
    // The slots of rounded activations that lie before each one's.
    uint32_t first_slot[MOST_EXPERTS + 1];
};

// Returns a run's place, among runs of `width` floats.
static float *run_at(const struct job *job, struct operand operand, size_t run, size_t width) {
    const struct step *step = job->step;
    return place_of(step, operand, run / job->chosen) + run % job->chosen * width;
}

// An untrusted program can put anything in the place of an index.
static uint32_t expert_of(const struct job *job, uint32_t run) {
    const struct instruction *i = job->step->instruction;
    float index = *run_at(job, i->c, run, 1);
    return index >= 0 && index < (float)i->EXPERTS.experts ? (uint32_t)index : 0;
}

static void sort_runs(struct job *job, uint32_t runs) {
    uint32_t next[MOST_EXPERTS] = {0};
    for (uint32_t run = 0; run < runs; run++) {
        next[expert_of(job, run)]++;
    }
    for (uint32_t expert = 0; expert < job->step->instruction->EXPERTS.experts; expert++) {
        uint32_t count = next[expert];
        next[expert] = job->start[job->used];
        if (count) {
            job->expert[job->used++] = expert;
            job->start[job->used] = next[expert] + count;
            job->first_slot[job->used] =
                job->first_slot[job->used - 1] + slots_for(job->step->weights->kernels, count);
        }
    }
    for (uint32_t run = 0; run < runs; run++) {
        job->step->runs_by_expert[next[expert_of(job, run)]++] = run;
    }
}

static const float *inputs_at(const struct job *job, size_t sorted) {
    const struct step *step = job->step;
    uint32_t run = step->runs_by_expert[sorted];
    return run_at(job, step->instruction->a, run, job->matrix.columns);
}

// Returns the rounded activations of an expert's runs from the `first` of them on, which is a
// multiple of TOKENS_AT_ONCE.
static struct rounded rounded_runs(const struct job *job, size_t used, uint32_t first) {
    uint32_t left = job->start[used + 1] - job->start[used] - first;
    return rounded_at(job->step, &job->matrix, job->first_slot[used] + first,
                      MIN(left, (uint32_t)TOKENS_AT_ONCE));
}

static void round_runs(void *shared, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct job *job = shared;
    size_t used = 0;
    for (uint32_t sorted = first; sorted < end; sorted++) {
        while (sorted >= job->start[used + 1]) {
            used++;
        }
        uint32_t token = (sorted - job->start[used]) % TOKENS_AT_ONCE;
        struct rounded x = rounded_runs(job, used, sorted - job->start[used] - token);
        job->step->weights->kernels->round(&job->matrix, inputs_at(job, sorted), &x, token);
    }
}

static void multiply_items(void *shared, uint32_t first, uint32_t end, uint32_t thread) {
    const struct job *job = shared;
    const struct step *step = job->step;
    const struct matrix *m = &job->matrix;
    struct multiplication work;
    work.matrix = *m;
    work.input_stride = 0;
    for (uint32_t item = first; item < end; item++) {
        size_t used = item / job->items_per_expert;
        work.matrix.data = m->data + (size_t)job->expert[used] * tile_count(m) * m->tile_bytes;
        for (uint32_t sorted = job->start[used]; sorted < job->start[used + 1];
             sorted += work.x.tokens) {
            // Runs of floats do not lie evenly apart, so they go one by one.
            work.x = m->bits == 32 ? (struct rounded){.tokens = 1}
                                   : rounded_runs(job, used, sorted - job->start[used]);
            work.inputs = inputs_at(job, sorted);
            for (size_t t = 0; t < work.x.tokens; t++) {
                work.outs[t] =
                    run_at(job, step->instruction->out, step->runs_by_expert[sorted + t], m->rows);
            }
            multiply_item(step, &work, item % job->items_per_expert, thread);
        }
    }
}

void consult_experts(struct step *step) {
    const struct instruction *i = step->instruction;
    struct job job = {.step = step, .matrix = matrix_of(step, i), .chosen = i->EXPERTS.chosen};
    job.items_per_expert = items_in(step, &job.matrix);
    uint32_t runs = step->row_count * job.chosen;
    sort_runs(&job, runs);
    if (job.matrix.bits < 32) {
        pool_run(step->pool, round_runs, &job, runs, MAX(job.chosen, (uint32_t)TOKENS_TO_SHARE));
    }
    pool_run(step->pool, multiply_items, &job, job.used * job.items_per_expert, 1);
}
