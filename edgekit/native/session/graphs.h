// A model that is one graph: what its manifest says of pictures, and computing it.
#pragma once

#include "job.h"
#include "pictures/outputs/boxes.h"
#include "pictures/outputs/mosaic.h"

// Only the records of the model's task are filled in.
struct meaning {
    // NULL for a model of plain tensors that takes no picture.
    const struct recipe *recipe;
    struct classes classes;
    struct detector detector;
    struct picture_output picture_output;
    struct workers workers;
};

// Reads the meaning, and opens the graph if it is for the engine. Otherwise a host computes it.
void load_graph_model(scope *s, struct shared *shared, const edgekit_options *options);

// Refuses tensors that are NULL, or whose shapes no memory could hold.
void check_tensors(scope *s, const edgekit_tensors *tensors);
// Computes on the engine. The caller holds the model's turn.
edgekit_tensors run_graph(scope *s, edgekit_model *model, edgekit_tensors inputs);

// Computes the graph, whose outputs are the job's `outputs` in its next phase. An input of an
// unusual size `may_be_declined`, and there are then none.
void compute_graph(scope *s, job *job, edgekit_tensor input, bool may_be_declined);
json *json_of_shape(scope *s, const edgekit_tensor *tensor);
