// The calls of vision models, and of models of plain tensors.
#include "calls.h"
#include "session/graphs.h"

edgekit_code edgekit_predict(edgekit_model *model, const edgekit_picture *picture,
                             const char *request, const char **result, edgekit_error *error) {
    edgekit_work work = {
        .kind = "predict",
        .request = request ? request : "{}",
        .pictures = picture,
        .picture_count = 1,
    };
    return edgekit_run(model, &work, NULL, NULL, result, error);
}

struct running {
    edgekit_model *model;
    const edgekit_tensors *inputs;
    edgekit_tensors *outputs;
};

static void run_tensors(scope *s, void *context) {
    const struct running *running = context;
    require(s, running->inputs, "array of inputs");
    require(s, running->outputs, "place for the outputs");
    *running->outputs = run_graph(s, running->model, *running->inputs);
}

edgekit_code edgekit_run_tensors(edgekit_model *model, const edgekit_tensors *inputs,
                                 edgekit_tensors *outputs, edgekit_error *error) {
    if (!model) {
        return report(error, (struct fault){EDGEKIT_BAD_ARGUMENT, "The model is NULL.", NULL});
    }
    uint64_t floats = begin_turn(model);
    edgekit_code code = api_call(error, run_tensors, &(struct running){model, inputs, outputs});
    end_turn(model, floats);
    return code;
}

struct answering {
    job *job;
    const edgekit_tensors *outputs;
};

static void take_tensors(scope *s, void *context) {
    const struct answering *answering = context;
    require(s, answering->job, "job");
    if (answering->outputs) {
        check_tensors(s, answering->outputs);
    }
    if (!answering->job->model->shared->meaning) {
        refuse(s, "Only a vision model's call is answered with tensors.");
    }
    answer_job(s, answering->job, NULL);
    answering->job->outputs = answering->outputs ? *answering->outputs : (edgekit_tensors){0};
}

edgekit_code edgekit_answer_tensors(edgekit_job *job, const edgekit_tensors *outputs,
                                    edgekit_error *error) {
    return api_call(error, take_tensors, &(struct answering){job, outputs});
}
