"""Speed, quality and memory of language models."""
