"""A model's chat template and tokenizer settings, as the vendors' runners take them."""
