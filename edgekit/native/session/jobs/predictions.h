// The jobs of vision models. docs/reference/runtime.md has "predict", "preprocess" and "pixels".
//
// The other two are for tools that have a graph's outputs, which they give as the work's tensors.
// "size" is an upright picture's [width, height]. A detector's "predict" takes it too, for a
// picture that was decoded smaller.
//
// "boxes" writes six floats for each box into the output: the corners, the score and the class. Its
// result has their "count". It takes "min_score", and leaves overlapping boxes in if "suppress" is
// false. Without a "size", corners are shares of the input's sides.
//
// "mask" needs a "size", and gives what a segmenter's "predict" gives.
#pragma once

#include "session/job.h"

void start_prediction(scope *s, job *job);
const json *preprocess_result(scope *s, job *job);
const json *pixels_result(scope *s, job *job);
const json *boxes_result(scope *s, job *job);
const json *mask_result(scope *s, job *job);
