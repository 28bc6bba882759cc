"""Tables and progress bars for people."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from edgekit._bundle.manifest import Verification
from edgekit._cli.verb import printable
from edgekit._progress import reporter


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Without a header, the rows are pairs of a label and a value."""
    table = Table(box=None, pad_edge=False, show_header=bool(header))
    for index, title in enumerate(header or ("", "")):
        table.add_column(title, overflow="fold", style="bold" if index == 0 else None)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 200  # So that a pipe gets one line per row.
    with console.capture() as captured:
        console.print(table)
    console.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


@contextmanager
def progress_bars() -> Iterator[None]:
    """Draw the stages that the library reports, when stderr is a terminal."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    bars = Progress(*columns, console=console, transient=True, refresh_per_second=2)
    stages: dict[str, TaskID] = {}

    def draw(stage: str, done: int, total: int) -> None:
        if stage not in stages:
            bars.start()  # Not before now: the Hub's client draws its own bars for downloads.
            stages[stage] = bars.add_task(stage)
        bars.update(stages[stage], completed=done, total=total)

    token = reporter.set(draw if console.is_terminal else None)
    try:
        yield
    finally:
        reporter.reset(token)
        if stages:
            bars.stop()


def megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.1f} MB"


def verification_rows(verification: Verification) -> list[tuple[str, str]]:
    v = verification
    kl = "not finite" if v.kl is None else f"{v.kl:.3g}"
    return [
        ("Verification", f"{v.status}, {v.method} on {v.tokens:,} tokens of {v.data}"),
        *([("Scope", v.scope)] if v.scope else []),
        ("KL from float", f"{kl} (at most {v.max_kl:g})"),
        ("Top-1 agreement", f"{v.top1_agreement:.1%} (at least {v.min_agreement:.1%})"),
    ]
