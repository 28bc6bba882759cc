"""Comparing a compiled model with its float source, before it becomes a bundle."""
