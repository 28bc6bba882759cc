#include "graphs.h"

#include "engine/graphs/graph.h"
#include "pictures/outputs/masks.h"

static void read_meaning(scope *s, const json *manifest, const json *part, struct meaning *meaning,
                         edgekit_info *info) {
    const json *preprocess = json_get(manifest, "preprocess");
    if (equal(info->task, "tensors") && !json_is_given(preprocess)) {
        return;
    }
    const char *dtype = json_text(json_get(json_at(json_get(part, "inputs"), 0), "dtype"));
    meaning->recipe = recipe_in(s, preprocess, equal(dtype, "uint8"));
    if (equal(info->task, "image-to-image")) {
        meaning->picture_output =
            picture_output_in(s, json_get(manifest, "picture_output"), meaning->recipe);
        info->scale = meaning->picture_output.scale;
    } else if (!equal(info->task, "tensors")) {
        meaning->classes = classes_in(s, json_get(manifest, "classes"));
    }
    if (equal(info->task, "detection")) {
        meaning->detector =
            detector_in(s, json_get(manifest, "boxes"), meaning->recipe, meaning->classes);
    } else if (equal(info->task, "segmentation")) {
        whole_in(s, json_get(manifest, "classes"), "count", 1, MOST_MASK_CLASSES);
        info->mask_bytes = mask_bytes_of(&meaning->classes);
    }
}

static void close_graph(void *graph) {
    graph_guard(graph, false);
    graph_close(graph);
}

void load_graph_model(scope *s, struct shared *shared, const edgekit_options *options) {
    const struct bundle *bundle = &shared->bundle;
    struct part *part = &shared->parts[EDGEKIT_ENCODER];
    *part = (struct part){.role = EDGEKIT_ENCODER,
                          .record = json_at(json_get(bundle->manifest, "parts"), 0)};
    struct meaning *meaning = NEW(s, struct meaning);
    shared->meaning = meaning;
    read_meaning(s, bundle->manifest, part->record, meaning, &shared->info);
    meaning->workers.has_avx2 = starts_with(shared->info.kernels, "avx");
    part->is_lent = !equal(text_in(s, part->record, "runtime"), "edgekit") ||
                    json_is_given(json_get(bundle->manifest, "split"));
    if (part->is_lent && !options->host) {
        fail(s, EDGEKIT_UNSUPPORTED,
             "%s is not for edgekit's CPU engine. Convert it with `--target cpu`, or load it in "
             "Python or Kotlin.",
             bundle->folder);
    }
    if (!part->is_lent) {
        part->path = bundle_file(s, bundle, json_at(json_get(part->record, "files"), 0));
        check_loaded(s, part, graph_open(part->path, options->kernels, &part->graph));
        defer(s, close_graph, part->graph);
        graph_guard(part->graph, options->host && options->host->guards_files);
        meaning->workers.pool = part->pool = pool_for(s, shared, part);
    }
}

void check_tensors(scope *s, const edgekit_tensors *tensors) {
    bool is_sound = tensors && (tensors->items || !tensors->count);
    for (size_t n = 0; is_sound && n < tensors->count; n++) {
        const edgekit_tensor *tensor = &tensors->items[n];
        size_t size_bytes = sizeof(float);
        is_sound = tensor->rank <= COUNT_OF(tensor->shape);
        for (size_t axis = 0; is_sound && axis < tensor->rank; axis++) {
            is_sound = !__builtin_mul_overflow(size_bytes, tensor->shape[axis], &size_bytes);
        }
        is_sound &= tensor->values || !size_bytes;
    }
    if (!is_sound) {
        refuse(s, "A tensor is NULL, has more than 7 axes, or is larger than any memory.");
    }
}

// Says whether the engine failed for what it was given.
static bool is_refusal(const char *fault) {
    return fault && fault != CANCELLED && fault != OUT_OF_MEMORY && fault != FILE_CHANGED;
}

static void check_computed(scope *s, const struct part *part, const char *fault,
                           edgekit_code if_refused) {
    if (fault == CANCELLED) {
        fail(s, EDGEKIT_CANCELLED, "The model did not compute this: it was cancelled.");
    }
    if (fault) {
        edgekit_code code = fault == OUT_OF_MEMORY ? EDGEKIT_OUT_OF_MEMORY : EDGEKIT_BAD_BUNDLE;
        fail(s, is_refusal(fault) ? if_refused : code, "%s cannot compute this: %s.", part->path,
             fault);
    }
}

edgekit_tensors run_graph(scope *s, edgekit_model *model, edgekit_tensors inputs) {
    const struct part *part = &model->parts[EDGEKIT_ENCODER];
    if (!part->graph) {
        fail(s, EDGEKIT_UNSUPPORTED, "%s is not a graph for edgekit's CPU engine.",
             model->shared->bundle.folder);
    }
    check_tensors(s, &inputs);
    edgekit_tensors outputs = {0};
    const char *fault = graph_run(part->pool, part->graph, inputs, &outputs, &model->is_cancelled);
    check_computed(s, part, fault, EDGEKIT_BAD_ARGUMENT);
    return outputs;
}

json *json_of_shape(scope *s, const edgekit_tensor *tensor) {
    return json_of_ids(s, (const int32_t *)tensor->shape, tensor->rank);
}

void compute_graph(scope *s, job *job, edgekit_tensor input, bool may_be_declined) {
    const struct part *part = &job->model->parts[EDGEKIT_ENCODER];
    job->outputs = (edgekit_tensors){0};
    check_computed(s, part, is_cancelled(job) ? CANCELLED : NULL, EDGEKIT_CANCELLED);
    if (part->is_lent) {
        edgekit_call call = {.floats = input.values, .float_count = count_of(&input)};
        emit_call(s, job, part->role, call, json_write(s, json_of_shape(s, &input)));
        return;
    }
    if (may_be_declined && !json_get(json_get(part->record, "settings"), "open_sides")) {
        return;
    }
    edgekit_tensors outputs = {0};
    const char *fault = graph_run(part->pool, part->graph, (edgekit_tensors){&input, 1}, &outputs,
                                  &job->home->is_cancelled);
    if (!may_be_declined || !is_refusal(fault)) {
        check_computed(s, part, fault, EDGEKIT_BAD_BUNDLE);
        job->outputs = outputs;
    }
}
