"""Commands, engines, targets and device kinds: found through entry points, loaded on demand."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from edgekit.errors import InputError


@cache
def registered(kind: str) -> dict[str, EntryPoint]:
    points = entry_points(group=f"edgekit.{kind}s")
    return {point.name: point for point in sorted(points, key=lambda point: point.name)}


def load_plugin(kind: str, name: str, error: type[InputError] = InputError) -> Any:
    points = registered(kind)
    if name not in points:
        raise error(f"There is no {kind} {name!r} here. Installed: {', '.join(points)}.")
    return points[name].load()
