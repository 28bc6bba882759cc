"""Language models: the decoder, and generation above it."""
