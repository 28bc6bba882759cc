"""Decoders: they compute a language model's logits, and keep its state between calls."""
