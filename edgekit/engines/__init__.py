"""One file per runtime, each behind the ``Engine`` interface."""
