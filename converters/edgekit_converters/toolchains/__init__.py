"""Running vendors' toolchains in a process of their own."""
