"""Programs for edgekit's own CPU engine."""
