#include "classes.h"

#include "bundle/bundle.h"
#include "session/decoding/weights.h"

enum { MOST_CLASSES = 1 << 24 };

struct classes classes_in(scope *s, const json *record) {
    return (struct classes){
        .count = whole_in(s, record, "count", 1, MOST_CLASSES),
        .axis = whole_in(s, record, "axis", 0, INT32_MAX),
        .scoring = (enum scoring)CHOICE_IN(s, record, "scores", "softmax", "sigmoid", "given"),
        .labels = json_get(record, "labels"),
    };
}

float *room_for_scores(scope *s, size_t count) {
    return NEW_ARRAY(s, float, count + BLOCK);
}

// A score is 1 / (1 + e^-x). Only powers below 0 can be taken, so a negative x has another form.
static void score_by_sigmoid(const float *values, size_t count, float *scores) {
    for (size_t first = 0; first < count; first += BLOCK) {
        float powers[BLOCK];
        size_t some = MIN(count - first, BLOCK);
        for (size_t n = 0; n < some; n++) {
            powers[n] = -__builtin_fabsf(values[first + n]);
        }
        weigh(powers, some, 0, 1, scores + first);
    }
    for (size_t n = 0; n < count; n++) {
        scores[n] = (values[n] < 0 ? scores[n] : 1) / (1 + scores[n]);
    }
}

void score_values(const struct classes *classes, const float *values, size_t count, float *scores) {
    if (classes->scoring == SIGMOID) {
        score_by_sigmoid(values, count, scores);
    } else if (classes->scoring == SOFTMAX) {
        float largest = values[find_peaks(values, count, scores)];
        float total = (float)weigh(values, count, largest, 1, scores);
        for (size_t n = 0; n < count; n++) {
            scores[n] /= total;
        }
    } else {
        memcpy(scores, values, count * sizeof *scores);
    }
}

static int by_rank(const void *first, const void *second) {
    const struct ranked *one = first;
    const struct ranked *other = second;
    if (one->value != other->value) {
        return one->value > other->value ? -1 : 1;
    }
    if (one->row != other->row) {
        return one->row < other->row ? -1 : 1;
    }
    return (one->column > other->column) - (one->column < other->column);
}

void settle_ranking(struct ranking *ranking) {
    if (ranking->best.count) {
        qsort(ranking->best.items, ranking->best.count, sizeof(struct ranked), by_rank);
    }
    ranking->is_full = ranking->best.count >= ranking->most;
    ranking->best.count = MIN(ranking->best.count, ranking->most);
}

void offer(scope *s, struct ranking *ranking, struct ranked ranked) {
    if (ranking->is_full && ranked.value <= ranking->best.items[ranking->most - 1].value) {
        return;
    }
    PUSH(s, &ranking->best, ranked);
    if (ranking->best.count == 2 * ranking->most) {
        settle_ranking(ranking);
    }
}

json *prediction_of(scope *s, const struct classes *classes, int32_t index, const char *label,
                    const json *score) {
    label = label ? label : json_text(json_at(classes->labels, (size_t)index));
    label = label ? label : format(s, "class %d", index);
    return JSON_OBJECT_OF(s, {"index", json_integer(s, index)}, {"label", json_string(s, label)},
                          {"score", score});
}

json *likeliest(scope *s, const struct classes *classes, const edgekit_tensor *output,
                size_t most) {
    if (count_of(output) != classes->count) {
        fail(s, EDGEKIT_BAD_BUNDLE, "The model's output has %zu values, and it has %u classes.",
             count_of(output), classes->count);
    }
    float *scores = room_for_scores(s, classes->count);
    score_values(classes, output->values, classes->count, scores);
    // Values are ranked, since the scores of several may round to the same.
    struct ranking ranking = {.most = MIN(most, classes->count)};
    for (uint32_t n = 0; n < classes->count; n++) {
        offer(s, &ranking, (struct ranked){output->values[n], 0, n});
    }
    settle_ranking(&ranking);
    json *predictions = json_array(s);
    for (size_t n = 0; n < ranking.best.count; n++) {
        uint32_t index = ranking.best.items[n].column;
        json_push(s, predictions,
                  prediction_of(s, classes, (int32_t)index, NULL, json_float(s, scores[index])));
    }
    return predictions;
}
