"""Sample inputs, and the statistics that come from running a float model on them."""
