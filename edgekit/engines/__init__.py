"""One file per runtime, each behind the ``Graph`` interface."""
