"""NumPy functions from a weight matrix, statistics and a grid to codes and scales."""
