"""Converting models that are one graph: classifiers, segmenters and plain tensors."""
