// From a model's output to the scores of its classes, and to the best of them.
#pragma once

#include "pictures/levels.h"

enum scoring { SOFTMAX, SIGMOID, AS_GIVEN };

// The manifest's `classes`.
struct classes {
    uint32_t count, axis;
    enum scoring scoring;
    // An array, or else nobody named them.
    const json *labels;
};

struct classes classes_in(scope *s, const json *record);

// Returns room for `score_values` to write so many scores.
float *room_for_scores(scope *s, size_t count);
// The values must be finite.
void score_values(const struct classes *classes, const float *values, size_t count, float *scores);

// A value of a table.
struct ranked {
    float value;
    uint32_t row, column;
};

// The highest values of those offered, in little more memory than they take. Of equal values, the
// earlier is the better. It starts as zeros but for `most`, which is at least 1.
struct ranking {
    size_t most;
    LIST(struct ranked) best;
    bool is_full;
};

// Values must be offered in the order of their rows and columns.
void offer(scope *s, struct ranking *ranking, struct ranked ranked);
// Leaves at most `most` values in `best`, the highest first.
void settle_ranking(struct ranking *ranking);

// Returns {"index", "label", "score"}. Without a `label`, it takes the class's own.
json *prediction_of(scope *s, const struct classes *classes, int32_t index, const char *label,
                    const json *score);
// Returns the predictions for the likeliest classes of a classifier's finite output.
json *likeliest(scope *s, const struct classes *classes, const edgekit_tensor *output, size_t most);
