"""Checkpoint to bundle. Private: use ``edgekit.convert``."""
