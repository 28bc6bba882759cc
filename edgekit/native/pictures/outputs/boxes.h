// From a detector's outputs to its boxes. `Boxes` in edgekit/bundle/vision.py has the steps.
#pragma once

#include "classes.h"
#include "pictures/inputs.h"

// Where a value of each candidate is: in which output, and at which place of its row.
struct column {
    bool exists;
    uint32_t output, start;
};

enum box_form { CENTRE_AND_SIZE, XYXY, YXYX };

// The manifest's `boxes`, and the records that it goes with.
struct detector {
    const struct recipe *recipe;
    struct classes classes;
    const char *layout;
    struct column place, scores, index, objectness;
    enum box_form form;
    bool in_pixels, is_transposed, keeps_every_class;
    // A class that no output has, if there is no background.
    uint32_t background;
    float min_score, max_iou;
};

struct detector detector_in(scope *s, const json *record, const struct recipe *recipe,
                            struct classes classes);

struct box {
    // Left, top, right and bottom.
    float corners[4];
    float score;
    int32_t index;
};

// The best box is the first.
typedef LIST(struct box) box_list;

// Returns the boxes that reach the score, as shares of the input's sides. They may overlap. The
// outputs must be finite.
box_list candidates_in(scope *s, const struct detector *detector, edgekit_tensors outputs,
                       float min_score);
// Drops each box that overlaps a better one of its class too much.
void suppress(const struct detector *detector, box_list *boxes);
// Moves boxes into the pixels of an upright photo, and drops those that lie outside it.
void move_into_photo(scope *s, const struct detector *detector, struct size photo, box_list *boxes);
// Returns the boxes as predictions.
json *predictions_of_boxes(scope *s, const struct detector *detector, box_list boxes);
