"""Model files that edgekit did not make, and that have no manifest."""
