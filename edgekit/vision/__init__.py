"""Pictures in, and the models that are one graph: classifiers, segmenters and plain tensors."""
