"""Reading a checkpoint's config, weights and tokenizer."""
