#include "predictions.h"

#include "pictures/outputs/alpha.h"
#include "pictures/outputs/masks.h"
#include "session/graphs.h"

enum { USUAL_TOP_K = 5 };

static const struct meaning *meaning_of(const job *job) {
    return job->model->shared->meaning;
}

// ---- Requests ----

static void take_only(scope *s, const job *job, const char *key, const char *other) {
    FOR_EACH(value, job->request) {
        const char *given = json_key(job->request, value_at);
        if (!equal(given, key) && !equal(given, other)) {
            refuse(s, "The request has the key %s, and this takes %s.", shortened(s, given, 80),
                   key ? key : "none");
        }
    }
}

static const edgekit_picture *picture_of(scope *s, const job *job) {
    if (job->work.picture_count != 1) {
        refuse(s, "A vision model takes one picture at a time.");
    }
    check_picture(s, job->work.pictures);
    return job->work.pictures;
}

static size_t top_k_of(scope *s, const job *job) {
    const json *given = json_get(job->request, "top_k");
    int64_t top_k = given ? INT32_MAX : USUAL_TOP_K;
    if (json_is_given(given) && !json_whole(given, 1, INT64_MAX, &top_k)) {
        refuse(s, "top_k must be at least 1, not %s.", shortened(s, json_write(s, given), 80));
    }
    return (size_t)MIN(top_k, INT32_MAX);
}

static float min_score_of(scope *s, const job *job) {
    const json *given = json_get(job->request, "min_score");
    if (!json_is_given(given)) {
        return meaning_of(job)->detector.min_score;
    }
    double score = json_double(given, -1);
    if (score < 0 || score > 1) {
        refuse(s, "`min_score=` must be from 0 to 1, not %s.",
               shortened(s, json_write(s, given), 80));
    }
    return (float)score;
}

static struct size size_in_request(scope *s, const job *job) {
    const json *given = json_get(job->request, "size");
    int64_t width = 0;
    int64_t height = 0;
    if (!json_whole(json_at(given, 0), 0, UINT32_MAX, &width) ||
        !json_whole(json_at(given, 1), 0, UINT32_MAX, &height)) {
        refuse(s, "The size must be a width and a height.");
    }
    struct size size = {(uint32_t)width, (uint32_t)height};
    check_picture_size(s, size);
    return size;
}

static void check_bytes(scope *s, const job *job, struct size size, size_t pixel_bytes) {
    uint64_t needed_bytes = (uint64_t)size.width * size.height * pixel_bytes;
    if (job->work.byte_count < needed_bytes) {
        refuse(s, "A result of %u x %u needs %s bytes, and the work has room for %s.", size.width,
               size.height, with_commas(s, needed_bytes), with_commas(s, job->work.byte_count));
    }
}

// ---- Inputs and outputs ----

static edgekit_tensor input_of(scope *s, job *job) {
    const struct meaning *meaning = meaning_of(job);
    return prepared(s, job->model->preparation, meaning->workers, meaning->recipe,
                    job->work.pictures);
}

static bool is_finite(const edgekit_tensor *tensor) {
    bool has_other = false;
    for (size_t n = 0, count = count_of(tensor); n < count; n++) {
        has_other |= !__builtin_isfinite(tensor->values[n]);
    }
    return !has_other;
}

static const edgekit_tensor *finite_output(scope *s, edgekit_tensors outputs, size_t number) {
    if (number >= outputs.count) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The model gave no output %zu for this picture.", number);
    }
    if (!is_finite(&outputs.items[number])) {
        fail(s, EDGEKIT_NOT_FINITE, "The model's output for this picture is not finite.");
    }
    return &outputs.items[number];
}

static edgekit_tensors given_outputs(scope *s, const job *job) {
    check_tensors(s, job->work.tensors);
    return *job->work.tensors;
}

static json *sized(scope *s, struct size size, const json *predictions) {
    return JSON_OBJECT_OF(s, {"width", json_integer(s, size.width)},
                          {"height", json_integer(s, size.height)}, {"predictions", predictions});
}

const json *preprocess_result(scope *s, job *job) {
    take_only(s, job, NULL, NULL);
    const edgekit_picture *picture = picture_of(s, job);
    const struct recipe *recipe = meaning_of(job)->recipe;
    if (!recipe) {
        refuse(s, "This bundle takes arrays. For pictures, convert it with `preprocess=`.");
    }
    struct size size = placing_of(s, recipe, upright_size(picture)).input;
    edgekit_tensor input = picture_tensor(recipe->levels, NULL, size);
    size_t count = count_of(&input);
    if (job->work.output_count) {
        if (job->work.output_count < count) {
            refuse(s, "The input has %s floats, and the work's output has room for %s.",
                   with_commas(s, count), with_commas(s, job->work.output_count));
        }
        memcpy(job->work.output, input_of(s, job).values, count * sizeof(float));
    }
    return JSON_OBJECT_OF(s, {"shape", json_of_shape(s, &input)});
}

const json *pixels_result(scope *s, job *job) {
    const edgekit_picture *picture = picture_of(s, job);
    struct size size = upright_size(picture);
    check_bytes(s, job, size, CHANNELS);
    struct scaling copying = scaling_to(s, NEAREST, size, size, whole_of(size));
    resample(plan_resampling(s, meaning_of(job)->workers, picture, copying), picture,
             rgb_canvas(job->work.bytes, size.width));
    return sized(s, size, NULL);
}

// ---- Classes, boxes and masks ----

static void give_classes(scope *s, job *job) {
    const json *predictions = likeliest(s, &meaning_of(job)->classes,
                                        finite_output(s, job->outputs, 0), top_k_of(s, job));
    finish_job(s, job, JSON_OBJECT_OF(s, {"predictions", predictions}));
}

static box_list candidates_of(scope *s, const job *job, edgekit_tensors outputs) {
    const struct detector *detector = &meaning_of(job)->detector;
    struct column columns[] = {detector->place, detector->scores, detector->index,
                               detector->objectness};
    for (size_t n = 0; n < COUNT_OF(columns); n++) {
        if (columns[n].exists && (!n || columns[n].output != columns[0].output)) {
            finite_output(s, outputs, columns[n].output);
        }
    }
    return candidates_in(s, detector, outputs, min_score_of(s, job));
}

static void give_boxes(scope *s, job *job) {
    const struct detector *detector = &meaning_of(job)->detector;
    box_list boxes = candidates_of(s, job, job->outputs);
    suppress(detector, &boxes);
    bool has_size = json_get(job->request, "size");
    move_into_photo(s, detector,
                    has_size ? size_in_request(s, job) : upright_size(job->work.pictures), &boxes);
    finish_job(s, job,
               JSON_OBJECT_OF(s, {"predictions", predictions_of_boxes(s, detector, boxes)}));
}

const json *boxes_result(scope *s, job *job) {
    enum { BOX_FLOATS = 6 };
    const struct detector *detector = &meaning_of(job)->detector;
    box_list boxes = candidates_of(s, job, given_outputs(s, job));
    const json *suppresses = json_get(job->request, "suppress");
    if (!suppresses || json_is_true(suppresses)) {
        suppress(detector, &boxes);
    }
    if (json_is_given(json_get(job->request, "size"))) {
        move_into_photo(s, detector, size_in_request(s, job), &boxes);
    }
    size_t count = (size_t)MIN(boxes.count, job->work.output_count / BOX_FLOATS);
    for (size_t n = 0; n < count; n++) {
        float *row = job->work.output + n * BOX_FLOATS;
        memcpy(row, boxes.items[n].corners, sizeof boxes.items[n].corners);
        row[4] = boxes.items[n].score;
        row[5] = (float)boxes.items[n].index;
    }
    return JSON_OBJECT_OF(s, {"count", json_integer(s, (int64_t)count)});
}

static const json *mask_of(scope *s, job *job, edgekit_tensors outputs, struct size size) {
    if (job->work.bytes) {
        check_bytes(s, job, size, job->model->info.mask_bytes);
    }
    const edgekit_tensor *output = finite_output(s, outputs, 0);
    return sized(s, size, draw_mask(s, &meaning_of(job)->classes, output, size, job->work.bytes));
}

static void give_mask(scope *s, job *job) {
    finish_job(s, job, mask_of(s, job, job->outputs, upright_size(job->work.pictures)));
}

const json *mask_result(scope *s, job *job) {
    return mask_of(s, job, given_outputs(s, job), size_in_request(s, job));
}

// ---- Pictures ----

struct tiling {
    struct mosaic mosaic;
    // The tile has shrunk to a smaller picture, which the model may turn out not to take.
    bool is_small;
    float *floats;
};

static void take_tile(scope *s, job *job);

static void give_tile(scope *s, job *job) {
    struct tiling *tiling = job->state;
    const struct mosaic *mosaic = &tiling->mosaic;
    fill_tile(s, mosaic, tiling->floats);
    const struct levels *levels = mosaic->output->recipe->levels;
    compute_graph(s, job, picture_tensor(levels, tiling->floats, mosaic->tile), tiling->is_small);
    job->next = take_tile;
}

static void use_whole_tiles(scope *s, job *job) {
    struct tiling *tiling = job->state;
    struct mosaic *mosaic = &tiling->mosaic;
    tiling->is_small = false;
    mosaic->tile = mosaic->output->recipe->size;
    mosaic->done = 0;
    uint32_t least = 2 * mosaic->output->margin;
    if (MIN(mosaic->picture->width, mosaic->picture->height) < least) {
        emit_warning(s, job,
                     format(s,
                            "This bundle cannot run on a side of under %u pixels by itself, so the "
                            "picture is mirrored to fill a tile. The result is near the source's, "
                            "not equal.",
                            least));
    }
    job->next = give_tile;
}

static void take_tile(scope *s, job *job) {
    struct tiling *tiling = job->state;
    struct mosaic *mosaic = &tiling->mosaic;
    if (tiling->is_small && !(job->outputs.count && fits_tile(mosaic, job->outputs.items))) {
        use_whole_tiles(s, job); // A model with strides takes only some sizes.
        return;
    }
    const edgekit_tensor *made = finite_output(s, job->outputs, 0);
    if (!fits_tile(mosaic, made)) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The model's output is no picture %u times its input.",
             mosaic->output->scale);
    }
    paste_tile(s, mosaic, made);
    if (has_more_tiles(mosaic)) {
        emit_pause(s, job);
        job->next = give_tile;
        return;
    }
    finish_mosaic(s, mosaic);
    json *result = sized(s, result_size(s, mosaic->output, mosaic->picture), NULL);
    json_set(s, result, "is_transparent", json_bool(s, mosaic->is_transparent));
    finish_job(s, job, result);
}

static edgekit_pixels format_of(scope *s, const job *job) {
    const json *given = json_get(job->request, "format");
    const char *name = given ? json_text(given) : "rgba";
    if (!IS_AMONG(name, "rgba", "bgra", "rgb")) {
        refuse(s, "The result's format must be rgba, bgra or rgb.");
    }
    return equal(name, "rgb") ? EDGEKIT_RGB : equal(name, "rgba") ? EDGEKIT_RGBA : EDGEKIT_BGRA;
}

static void start_tiles(scope *s, job *job, const edgekit_picture *picture) {
    const struct meaning *meaning = meaning_of(job);
    edgekit_pixels format = format_of(s, job);
    check_bytes(s, job, result_size(s, &meaning->picture_output, picture), pixel_bytes(format));
    scope *lasting = IN_ARENA(s, &job->arena);
    struct size size = upright_size(picture);
    struct size whole = meaning->recipe->size;
    struct tiling *tiling = job->state = NEW(lasting, struct tiling);
    tiling->mosaic = (struct mosaic){
        .output = &meaning->picture_output,
        .workers = meaning->workers,
        .picture = picture,
        .is_transparent = is_transparent(picture),
        .pixels = job->work.bytes,
        .format = format,
        .tile = {MIN(size.width, whole.width), MIN(size.height, whole.height)},
    };
    tiling->is_small = size.width < whole.width || size.height < whole.height;
    tiling->floats =
        allocate(lasting, (size_t)whole.width * whole.height, CHANNELS * sizeof(float));
    job->next = give_tile;
}

void start_prediction(scope *s, job *job) {
    const char *task = job->model->info.task;
    if (equal(task, "tensors")) {
        fail(s, EDGEKIT_UNSUPPORTED,
             "This bundle gives plain tensors, so it predicts nothing. Run its graph instead.");
    }
    const edgekit_picture *picture = picture_of(s, job);
    if (equal(task, "image-to-image")) {
        take_only(s, job, "format", NULL);
        start_tiles(s, job, picture);
        return;
    }
    if (equal(task, "classification")) {
        take_only(s, job, "top_k", NULL);
        top_k_of(s, job);
        job->next = give_classes;
    } else if (equal(task, "detection")) {
        take_only(s, job, "min_score", "size");
        min_score_of(s, job);
        job->next = give_boxes;
    } else {
        take_only(s, job, NULL, NULL);
        job->next = give_mask;
    }
    edgekit_tensor input = input_of(s, job);
    if (job->model->parts[EDGEKIT_ENCODER]
            .is_lent) { // Another job may be stepped before it is read.
        float *own = NEW_ARRAY(IN_ARENA(s, &job->arena), float, count_of(&input));
        input.values = memcpy(own, input.values, count_of(&input) * sizeof *own);
    }
    compute_graph(s, job, input, false);
}
