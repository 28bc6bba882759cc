// Products in which each token has chosen its own matrices.
//
// A token has one run of inputs for each expert that it chose. The runs are sorted by expert, so
// that a chosen expert's weights are read once, and those of the others never.
#include "engine/step.h"

struct job {
    const struct step *step;
    struct matrix matrix; // The first expert's.
    uint32_t chosen, items_per_expert;
    // For each expert that was chosen, its index, and where its runs begin in the sorted list.
    uint32_t used, expert[MOST_EXPERTS], start[MOST_EXPERTS + 1];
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

static void round_runs(void *shared, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct job *job = shared;
    const struct step *step = job->step;
    for (size_t sorted = first; sorted < end; sorted++) {
        struct rounded x = from_token(step->rounded, sorted);
        step->weights->kernels->round(&job->matrix, inputs_at(job, sorted), x.codes, x.blocks);
    }
}

static void write_tile(const struct job *job, const float *sums, size_t tile, size_t sorted) {
    const struct step *step = job->step;
    size_t rows = job->matrix.rows;
    float *out = run_at(job, step->instruction->out, step->runs_by_expert[sorted], rows);
    for (size_t row = tile * LANES; row < rows && row < (tile + 1) * LANES; row++) {
        out[row] = sums[row % LANES];
    }
}

// Multiplies the sorted runs [first, end) by one tile of their expert.
static void multiply_tile(const struct job *job, const uint8_t *data, size_t tile, size_t first,
                          size_t end, float *sums) {
    const struct step *step = job->step;
    const struct matrix *m = &job->matrix;
    size_t most = m->bits == 32 ? 1 : TOKENS_AT_ONCE; // Float runs do not lie evenly apart.
    for (; first < end; first += most) {
        uint32_t count = (uint32_t)MIN(end - first, most);
        if (m->bits == 32) {
            step->weights->kernels->float_product(m, data, inputs_at(job, first), 0, count, sums);
        } else {
            struct rounded x = from_token(step->rounded, first);
            step->weights->kernels->product(m, data, x, count, sums, after_sums(sums));
        }
        for (size_t n = 0; n < count; n++) {
            write_tile(job, sums + n * LANES, tile, first + n);
        }
    }
}

// An item is one tile from each of STREAMS stretches of an expert's matrix.
static void multiply_items(void *shared, uint32_t first, uint32_t end, uint32_t thread) {
    const struct job *job = shared;
    const struct step *step = job->step;
    const struct matrix *m = &job->matrix;
    float *sums = scratch_of(step, thread);
    for (size_t item = first; item < end; item++) {
        size_t used = item / job->items_per_expert;
        const uint8_t *data[STREAMS];
        size_t tiles[STREAMS];
        uint32_t count = 0;
        for (size_t tile = item % job->items_per_expert; count < STREAMS && tile < tile_count(m);
             tile += job->items_per_expert) {
            data[count] =
                m->data + ((size_t)job->expert[used] * tile_count(m) + tile) * m->tile_bytes;
            tiles[count++] = tile;
        }
        if (!can_decode(step, m) || job->start[used + 1] - job->start[used] > MOST_DECODED) {
            for (size_t n = 0; n < count; n++) {
                multiply_tile(job, data[n], tiles[n], job->start[used], job->start[used + 1], sums);
            }
            continue;
        }
        for (size_t sorted = job->start[used]; sorted < job->start[used + 1]; sorted++) {
            step->weights->kernels->decode(m, data, count, from_token(step->rounded, sorted), sums);
            for (size_t n = 0; n < count; n++) {
                write_tile(job, sums + n * LANES, tiles[n], sorted);
            }
        }
    }
}

void consult_experts(struct step *step) {
    const struct instruction *i = step->instruction;
    struct job job = {.step = step, .matrix = matrix_of(step, i), .chosen = i->EXPERTS.chosen};
    job.items_per_expert = (tile_count(&job.matrix) + STREAMS - 1) / STREAMS;
    uint32_t runs = step->row_count * job.chosen;
    sort_runs(&job, runs);
    if (job.matrix.bits < 32) {
        pool_run(step->pool, round_runs, &job, runs, job.chosen);
    }
    pool_run(step->pool, multiply_items, &job, job.used * job.items_per_expert, 1);
}
