from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.command import Command, print_json
from edgekit.cli.terminal import print_table

if TYPE_CHECKING:
    from edgekit_converters.targets import Target

HEADER = ("Target", "Vision", "Language", "File", "Verified on Linux", "For")


def _sees(target: "Target") -> bool:
    return bool(target.text and target.text.add_encoder)


def row(target: "Target") -> tuple[str, ...]:
    """Returns a target's row of the table. Each list of quantizations begins with the default."""
    vision, text = (" ".join(target.quants(task)) or "-" for task in ("graph", "decoder"))
    methods = ", ".join(dict.fromkeys(cell.method for cell in target.cells))
    text += ", and SmolVLM" if _sees(target) else ""
    text += ", and embeddings" if target.encoders else ""
    return target.name, vision, text, target.file, methods, target.devices


def described(target: "Target") -> dict[str, Any]:
    return {
        "name": target.name,
        "cells": list(map(asdict, target.cells)),
        "takes_pictures_with_text": _sees(target),
        "choices": {key: list(filter(None, values)) for key, values in target.choices.items()},
        "file": target.file,
        "devices": target.devices,
        "installed": target.is_installed,
    }


@click.command(cls=Command)
def targets(as_json: bool) -> None:
    """List the targets, with their models and quantizations."""
    from edgekit_converters.targets import all_targets

    if as_json:
        print_json({"targets": list(map(described, all_targets()))})
        return
    rows = [(*row(t), "yes" if t.is_installed else f"extra: {t.name}") for t in all_targets()]
    print_table(rows, (*HEADER, "Installed"))
