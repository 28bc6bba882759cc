"""Importing on demand: plugins through their entry points, and what only an extra installs."""

from functools import cache
from importlib import import_module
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


def need(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. In edgekit's folder, run: pip install '.[{extra}]'"
        ) from error
