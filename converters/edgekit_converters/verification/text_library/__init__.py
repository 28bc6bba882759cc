"""Comparing a text model with its own library, which shares none of edgekit's readers."""
