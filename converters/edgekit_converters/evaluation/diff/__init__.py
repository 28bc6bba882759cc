"""Where a bundle departs from its float source, layer by layer."""
