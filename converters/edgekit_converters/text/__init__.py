"""Converting language models, with or without a picture encoder."""
