"""What the benchmarks share: timing, scoring and running commands."""
