"""Measuring a finished bundle's quality, for ``eval``, ``diff`` and campaigns."""
