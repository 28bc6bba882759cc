// Running a checked program.
//
// Instructions on single tokens are fused: each thread takes a token through a whole run of them,
// and rounds it for the product that follows, while its row is in the CPU's nearest cache.
#include "angles.h"
#include "cache.h"

#include <stdatomic.h>

// With fewer tokens than this, waking other threads for a row would cost more than it saves.
enum { TOKENS_TO_SHARE = 4 };

const char CANCELLED[] = "it was cancelled";

struct row_run {
    const struct step *step;
    const struct instruction *end;
    // The product that follows, if it takes rounded activations.
    const struct instruction *product;
};

static void angles(const struct step *step, const struct instruction *i, uint32_t token) {
    size_t pairs = i->size[0];
    int is_long = takes_long_angles(step->engine, i);
    const double *frequencies = (const double *)place_of(step, is_long ? i->b : i->a, 0);
    float *out = place_of(step, i->out, token);
    for (size_t pair = 0; pair < pairs; pair++) {
        double sine = 0;
        double cosine = 0;
        sine_and_cosine(frequencies[pair] * (step->call->first_slot + token), &sine, &cosine);
        out[pair] = (float)(cosine * i->number);
        out[pairs + pair] = (float)(sine * i->number);
    }
}

static void look_up(const struct step *step, const struct instruction *i, uint32_t token) {
    struct matrix m = matrix_of(step, i);
    size_t id = step->call->ids ? (size_t)step->call->ids[token] : 0;
    const uint8_t *tile = m.data + id / LANES * m.tile_bytes;
    size_t lane = id % LANES;
    float *out = place_of(step, i->out, token);
    for (size_t column = 0; column < m.columns; column++) {
        out[column] = m.bits == 32 ? ((const float *)tile)[column * LANES + lane]
                                   : (float)code_at(&m, tile, lane, column) *
                                         scale_at(tile, lane, column / m.block);
    }
}

static void compute_row(const struct step *step, const struct instruction *i, uint32_t token) {
    float *out = place_of(step, i->out, token);
    if (is_row_arithmetic(i->kind)) {
        struct row_operands at = {out, place_of(step, i->a, token), place_of(step, i->b, token),
                                  place_of(step, i->c, token)};
        step->engine->kernels->row(i, at);
    } else if (i->kind == ANGLES) {
        angles(step, i, token);
    } else if (i->kind == LOOK_UP) {
        look_up(step, i, token);
    } else if (i->kind == STORE) {
        store_entries(step, i, token);
    } else if (step->call->floats) {
        size_t width = i->size[0];
        __builtin_memcpy(out, step->call->floats + token * width, width * sizeof *out);
    }
}

static void compute_rows(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct row_run *run = job;
    const struct step *step = run->step;
    for (size_t index = first; index < end; index++) {
        uint32_t token = step->first + (uint32_t)index;
        for (const struct instruction *i = step->instruction; i < run->end; i++) {
            compute_row(step, i, token);
        }
        if (run->product) {
            struct matrix m = matrix_of(step, run->product);
            struct rounded x = from_token(step->engine->rounded, index);
            step->engine->kernels->round(&m, place_of(step, run->product->a, token), x.codes,
                                         x.blocks);
        }
    }
}

// Computes the instructions on single tokens that come next, and moves past them.
static const char *run_rows(struct step *step, const struct instruction *last) {
    struct row_run run = {step, step->instruction, NULL};
    for (; run.end < last && (run.end->kind < PRODUCT || is_row_arithmetic(run.end->kind));
         run.end++) {
        uint64_t floats = (uint64_t)step->end * run.end->size[0];
        if (run.end->kind == EMBEDDINGS && step->call->floats &&
            step->call->float_count != floats) {
            return "the embeddings do not have the model's width";
        }
    }
    if (run.end < last && run.end->kind == PRODUCT && run.end->size[2] < 32) {
        run.product = run.end;
    }
    uint32_t tokens = step->end - step->first;
    if (tokens < TOKENS_TO_SHARE) {
        compute_rows(&run, 0, tokens, 0);
    } else if (run.product || run.end > step->instruction) {
        pool_run(&step->engine->pool, compute_rows, &run, tokens, 1);
    }
    step->instruction = run.end;
    return NULL;
}

static const char *gather(struct step *step) {
    const struct instruction *i = step->instruction;
    const struct edgekit_engine *e = step->engine;
    const float *source = i->a.space == IN_ROW ? place_of(step, i->a, 0) : step->call->floats;
    uint64_t width = i->size[2];
    uint64_t room = width ? width * e->header.chunk : step->call->float_count;
    step->end = i->size[1];
    if ((uint64_t)step->call->first_slot + step->end > e->capacity) {
        return "the tokens do not fit in the context";
    }
    const uint32_t *of_token = (const uint32_t *)place_of(step, i->b, 0);
    const uint32_t *of_column = (const uint32_t *)place_of(step, i->c, 0);
    for (size_t token = 0; token < step->end; token++) {
        float *out = place_of(step, i->out, token);
        for (size_t column = 0; column < i->size[0]; column++) {
            uint64_t offset = (uint64_t)of_token[token] + of_column[column];
            if (offset >= room) {
                return "the input does not have the size that the program reads";
            }
            out[column] =
                source[width ? offset / width * e->header.row_floats + offset % width : offset];
        }
    }
    return NULL;
}

static const char *run_whole(struct step *step) {
    const struct instruction *i = step->instruction;
    if (i->kind == PRODUCT) {
        multiply_all(step);
    } else if (i->kind == ATTEND) {
        attend_all(step);
    } else if (i->kind == EXPERTS) {
        consult_all(step);
    } else if (i->kind == CONVOLVE) {
        convolve_all(step);
    } else if (i->kind == RECUR) {
        recur_all(step);
    } else if (i->kind == GATHER) {
        return step->call->ids ? "this program takes no token ids" : gather(step);
    } else if (step->call->rows > step->end) {
        return "more rows were asked for than there are tokens";
    } else {
        step->first = step->end - step->call->rows;
    }
    return NULL;
}

static const char *check_call(const struct edgekit_engine *e, const struct edgekit_call *call) {
    if (!call->tokens || call->tokens > e->header.chunk || !call->ids == !call->floats) {
        return "a call needs ids or floats, for one token up to a chunk";
    }
    if ((uint64_t)call->first_slot + call->tokens > e->capacity) {
        return "the tokens do not fit in the context";
    }
    if (call->output_count != (uint64_t)call->rows * e->header.output_floats) {
        return "the output does not have the model's width";
    }
    for (size_t token = 0; call->ids && token < call->tokens; token++) {
        if ((uint32_t)call->ids[token] >= e->needs.vocabulary) {
            return "a token id is outside the vocabulary";
        }
    }
    return NULL;
}

static const char *interpret(struct edgekit_engine *e, const struct edgekit_call *call) {
    const char *fault = NULL;
    struct step step = {e, call, e->instructions, 0, call->tokens};
    const struct instruction *last = e->instructions + e->header.instructions;
    uint64_t callers_floats = use_ieee_floats();
    while (!fault && step.instruction < last && step.first < step.end) {
        fault = atomic_load(&e->cancelled) ? CANCELLED : run_rows(&step, last);
        if (!fault && step.instruction < last) {
            fault = run_whole(&step);
            step.instruction++;
        }
    }
    restore_floats(callers_floats);
    return fault;
}

uint32_t edgekit_engine_earliest_slot(struct edgekit_engine *e) {
    int is_whole = e->keeps_all || e->furthest <= e->needs.ring_slots;
    return is_whole ? 0 : e->furthest - e->needs.ring_slack;
}

// Every use of the weights starts here, so this also checks that their file is as it was.
// If the rings have lost what a token at `slot` would see, this computes all before it again.
const char *go_back_to(struct edgekit_engine *e, uint32_t slot) {
    if (check_file_is_same(e)) {
        return FILE_CHANGED;
    }
    if (slot && slot >= edgekit_engine_earliest_slot(e)) {
        return NULL;
    }
    for (uint32_t first = 0; first < slot; first += e->header.chunk) {
        uint32_t tokens = slot - first < e->header.chunk ? slot - first : e->header.chunk;
        struct edgekit_call again = {.ids = e->ids + first, .tokens = tokens, .first_slot = first};
        if (check_call(e, &again)) {
            return "its windows cannot go so far back in a sequence with embeddings";
        }
        const char *fault = interpret(e, &again);
        if (fault) {
            return fault;
        }
    }
    e->furthest = slot;
    return NULL;
}

const char *edgekit_engine_run(struct edgekit_engine *e, const struct edgekit_call *call) {
    const char *fault = check_call(e, call);
    fault = fault ? fault : go_back_to(e, call->first_slot);
    if (fault) {
        return fault;
    }
    for (size_t token = 0; token < call->tokens; token++) {
        e->ids[call->first_slot + token] = call->ids ? call->ids[token] : -1;
    }
    uint32_t end = call->first_slot + call->tokens;
    e->furthest = end > e->furthest ? end : e->furthest;
    fault = interpret(e, call);
    return check_file_is_same(e) ? FILE_CHANGED : fault;
}
