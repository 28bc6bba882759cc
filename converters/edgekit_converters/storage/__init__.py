"""What conversions keep on disk: the work that they share, and the bundle until it is whole."""
