"""Scoring a graph's outputs against the right answers, and against the float model's."""
