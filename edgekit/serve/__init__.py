"""Completions and embeddings over HTTP, in the form of OpenAI's API."""
