"""Finding a checkpoint, and reading its config, weights and tokenizer."""
