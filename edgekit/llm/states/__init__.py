"""Keeping what a decoder has computed, in a file or in memory, to use it again."""
