"""Telling from a picture model's outputs what they mean."""
