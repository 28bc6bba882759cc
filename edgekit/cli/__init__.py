"""The command-line shell, and the verbs that need only the runtime."""
