"""A checkpoint's tokenizer and chat template, read as transformers reads them."""
