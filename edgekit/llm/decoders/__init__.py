"""The runtimes that Python lends the native session, for parts that are not for its engine."""
