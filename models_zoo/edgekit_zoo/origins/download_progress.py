"""Passing the Hub client's count of bytes on to edgekit's own reports of progress."""

import io
from typing import Any

from huggingface_hub.utils.tqdm import tqdm

from edgekit.common.progress import reporter


def reporting_bar(stage: str) -> type[tqdm]:
    """Returns a class of bar for the client, which reports megabytes and draws nothing."""
    listener = reporter.get()  # The client's threads have no context.
    latest: list[tqdm] = []

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            if options.get("unit") == "B":
                latest[:] = [self]
            options |= {"disable": False, "mininterval": 0, "miniters": 1, "file": io.StringIO()}
            super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

        def display(self, *arguments: Any, **options: Any) -> None:
            total_mb = int(self.total or 0) // 10**6
            # A snapshot has one bar for what arrives and one for what is written. The later counts.
            if listener and total_mb > 1 and latest and self is latest[0]:
                listener(f"{stage}, in MB", int(self.n) // 10**6, total_mb)

    return Bar
