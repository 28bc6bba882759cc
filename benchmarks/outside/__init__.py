"""Checks of conversion on real files that the project does not hold."""
