#include "boxes.h"

#include "bundle/bundle.h"
#include "session/decoding/weights.h"

enum { MOST_CANDIDATES = 3000, MOST_BOXES = 300 };

static struct column column_in(scope *s, const json *boxes, const char *key, bool is_needed) {
    const json *record = json_get(boxes, key);
    if (!is_needed && !json_is_given(record)) {
        return (struct column){0};
    }
    uint32_t start = json_get(record, "start") ? whole_in(s, record, "start", 0, INT32_MAX) : 0;
    return (struct column){true, whole_in(s, record, "output", 0, INT32_MAX), start};
}

struct detector detector_in(scope *s, const json *record, const struct recipe *recipe,
                            struct classes classes) {
    bool has_background = json_is_given(json_get(record, "background"));
    return (struct detector){
        .recipe = recipe,
        .classes = classes,
        .layout = text_in(s, record, "layout"),
        .place = column_in(s, record, "place", true),
        .scores = column_in(s, record, "scores", true),
        .index = column_in(s, record, "index", false),
        .objectness = column_in(s, record, "objectness", false),
        .form = (enum box_form)CHOICE_IN(s, record, "form", "centre", "xyxy", "yxyx"),
        .in_pixels = json_is_true(json_get(record, "in_pixels")),
        .is_transposed = json_is_true(json_get(record, "transposed")),
        .keeps_every_class = json_is_true(json_get(record, "every_class")),
        .background = has_background ? whole_in(s, record, "background", 0, INT32_MAX) : UINT32_MAX,
        .min_score = (float)json_double(json_get(record, "min_score"), 0),
        .max_iou = (float)json_double(json_get(record, "max_iou"), 1),
    };
}

// Some columns of an output that has a row for each candidate.
struct columns {
    const float *values;
    size_t row_step, column_step;
};

static float value_at(struct columns table, size_t row, size_t column) {
    return table.values[row * table.row_step + column * table.column_step];
}

_Noreturn static void refuse_outputs(scope *s, const struct detector *detector) {
    fail(s, EDGEKIT_BAD_BUNDLE, "The model's output is not that of a %s detector.",
         shortened(s, detector->layout, 80));
}

static uint32_t rows_in(scope *s, const struct detector *detector, edgekit_tensors outputs) {
    uint32_t from_end = detector->is_transposed ? 1 : 2;
    if (detector->place.output >= outputs.count ||
        outputs.items[detector->place.output].rank < from_end) {
        refuse_outputs(s, detector);
    }
    const edgekit_tensor *places = &outputs.items[detector->place.output];
    return places->shape[places->rank - from_end];
}

static struct columns columns_of(scope *s, const struct detector *detector, edgekit_tensors outputs,
                                 struct column column, size_t rows, size_t wanted) {
    if (!column.exists) {
        return (struct columns){0};
    }
    size_t count = column.output < outputs.count ? count_of(&outputs.items[column.output]) : 0;
    if (count % rows || count / rows < column.start + wanted) {
        refuse_outputs(s, detector);
    }
    const float *values = outputs.items[column.output].values;
    return detector->is_transposed ? (struct columns){values + column.start * rows, 1, rows}
                                   : (struct columns){values + column.start, count / rows, 1};
}

// Offers those of a candidate's scores that count.
static void offer_row(scope *s, const float *scores, struct stretch classes, uint32_t row,
                      float min_score, struct ranking *ranking) {
    for (uint32_t n = classes.first; n < classes.end; n++) {
        if (scores[n] >= min_score && scores[n] > 0) {
            offer(s, ranking, (struct ranked){scores[n], row, n});
        }
    }
}

static struct ranking best_scores(scope *s, const struct detector *detector,
                                  edgekit_tensors outputs, uint32_t rows, float min_score) {
    uint32_t count = detector->index.exists ? 1 : detector->classes.count;
    struct columns table = columns_of(s, detector, outputs, detector->scores, rows, count);
    struct columns objectness = columns_of(s, detector, outputs, detector->objectness, rows, 1);
    float *values = NEW_ARRAY(s, float, count);
    float *scores = room_for_scores(s, count);
    struct ranking ranking = {.most = MOST_CANDIDATES};
    for (uint32_t row = 0; row < rows; row++) {
        for (size_t n = 0; n < count; n++) {
            values[n] = value_at(table, row, n);
        }
        score_values(&detector->classes, values, count, scores);
        float factor = objectness.values ? value_at(objectness, row, 0) : 1;
        for (size_t n = 0; objectness.values && n < count; n++) {
            scores[n] *= factor;
        }
        if (detector->background < count && !detector->index.exists) {
            scores[detector->background] = -1;
        }
        struct stretch wanted = {0, count};
        if (!detector->keeps_every_class) {
            wanted.first = (uint32_t)find_peaks(scores, count, values);
            wanted.end = wanted.first + 1;
        }
        offer_row(s, scores, wanted, row, min_score, &ranking);
    }
    settle_ranking(&ranking);
    return ranking;
}

static void fill_corners(const struct detector *detector, struct columns places, size_t row,
                         float corners[4]) {
    struct size input = detector->recipe->size;
    for (size_t n = 0; n < 4; n++) {
        corners[n] = value_at(places, row, detector->form == YXYX ? n ^ 1 : n);
        if (detector->form == CENTRE_AND_SIZE) {
            float half = value_at(places, row, 2 + n % 2) / 2;
            corners[n] = value_at(places, row, n % 2) + (n < 2 ? -half : half);
        }
        corners[n] /= detector->in_pixels ? (float)(n % 2 ? input.height : input.width) : 1;
    }
}

static int32_t nearest_index(float value) {
    value = MIN(MAX(value, -1e9F), 1e9F);
    return (int32_t)(value + __builtin_copysignf(0.5F, value));
}

box_list candidates_in(scope *s, const struct detector *detector, edgekit_tensors outputs,
                       float min_score) {
    box_list boxes = {0};
    uint32_t rows = rows_in(s, detector, outputs);
    if (!rows) {
        return boxes;
    }
    struct columns places = columns_of(s, detector, outputs, detector->place, rows, 4);
    struct columns indices = columns_of(s, detector, outputs, detector->index, rows, 1);
    struct ranking ranking = best_scores(s, detector, outputs, rows, min_score);
    for (size_t n = 0; n < ranking.best.count; n++) {
        struct ranked ranked = ranking.best.items[n];
        struct box box = {.score = ranked.value, .index = (int32_t)ranked.column};
        box.index = indices.values ? nearest_index(value_at(indices, ranked.row, 0)) : box.index;
        fill_corners(detector, places, ranked.row, box.corners);
        PUSH(s, &boxes, box);
    }
    return boxes;
}

// Returns the area that lies inside both boxes.
static float shared_area(const float *one, const float *other) {
    float width = MIN(one[2], other[2]) - MAX(one[0], other[0]);
    float height = MIN(one[3], other[3]) - MAX(one[1], other[1]);
    return MAX(width, 0) * MAX(height, 0);
}

static float iou_of(const float *one, const float *other) {
    float shared = shared_area(one, other);
    return shared / MAX(shared_area(one, one) + shared_area(other, other) - shared, 1e-12F);
}

void suppress(const struct detector *detector, box_list *boxes) {
    size_t kept = 0;
    for (size_t n = 0; n < boxes->count && kept < MOST_BOXES; n++) {
        struct box box = boxes->items[n];
        bool is_hidden = false;
        for (size_t better = 0; detector->max_iou < 1 && better < kept && !is_hidden; better++) {
            is_hidden = boxes->items[better].index == box.index &&
                        iou_of(boxes->items[better].corners, box.corners) > detector->max_iou;
        }
        if (!is_hidden) {
            boxes->items[kept++] = box;
        }
    }
    boxes->count = kept;
}

// Takes a share of the input's side, along which the photo has `length` pixels from `start` on.
static float in_photo(float share, uint32_t input, uint32_t start, uint32_t length,
                      uint32_t photo) {
    double place = ((double)share * input - start) / length;
    return (float)(MIN(MAX(place, 0), 1) * photo);
}

void move_into_photo(scope *s, const struct detector *detector, struct size photo,
                     box_list *boxes) {
    struct size input = detector->recipe->size;
    struct placing placing = {.scaled = input};
    if (detector->recipe->fit == FIT_LETTERBOX) {
        placing = placing_of(s, detector->recipe, photo);
    }
    size_t kept = 0;
    for (size_t n = 0; n < boxes->count; n++) {
        struct box box = boxes->items[n];
        for (float *x = box.corners; x < box.corners + 4; x += 2) {
            x[0] = in_photo(x[0], input.width, placing.left, placing.scaled.width, photo.width);
            x[1] = in_photo(x[1], input.height, placing.top, placing.scaled.height, photo.height);
        }
        if (box.corners[2] > box.corners[0] && box.corners[3] > box.corners[1]) {
            boxes->items[kept++] = box;
        }
    }
    boxes->count = kept;
}

json *predictions_of_boxes(scope *s, const struct detector *detector, box_list boxes) {
    json *predictions = json_array(s);
    for (size_t n = 0; n < boxes.count; n++) {
        struct box box = boxes.items[n];
        json *corners = json_array(s);
        for (size_t side = 0; side < 4; side++) {
            json_push(s, corners, json_float(s, box.corners[side]));
        }
        json *prediction =
            prediction_of(s, &detector->classes, box.index, NULL, json_float(s, box.score));
        json_set(s, prediction, "box", corners);
        json_push(s, predictions, prediction);
    }
    return predictions;
}
