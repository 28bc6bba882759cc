"""Python's side of the native runtime."""
