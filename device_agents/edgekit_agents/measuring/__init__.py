"""One measurement on one device: running it, and working out its speed, energy and outcome."""
