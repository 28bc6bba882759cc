"""Models that turn a text into a vector, as sentence-transformers saves them."""
