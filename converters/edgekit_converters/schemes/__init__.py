"""Quantization schemes: each decides how every layer of a model is stored."""
