"""The CPU engine: its C source, its build, and its binding."""
