"""Opening the checkpoint of a language model or an embedding model."""
