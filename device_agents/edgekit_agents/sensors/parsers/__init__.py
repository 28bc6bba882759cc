"""One file for the logs of each family of devices or meters."""
