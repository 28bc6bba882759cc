"""A matrix of measurements: its file, its plan, its running and its results."""
