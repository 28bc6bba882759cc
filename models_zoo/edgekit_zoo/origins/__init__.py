"""Where a model comes from: a path, a zoo name or the Hub."""
