"""Importing what only an extra installs."""

from importlib import import_module
from typing import Any

from edgekit.errors import InputError


def need(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. In edgekit's folder, run: pip install '.[{extra}]'"
        ) from error
