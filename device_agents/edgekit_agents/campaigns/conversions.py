"""Models that a campaign converts. This is the agents' one use of the converters."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit._bundle.manifest import MANIFEST_NAME
from edgekit._plugins import load_plugin
from edgekit_agents.campaigns.document import Document, Place
from edgekit_agents.tasks import Subject, bundle_subject
from edgekit_converters.pipeline import convert
from edgekit_converters.recipe import Recipe, read_recipe
from edgekit_zoo.graphs.readers import is_graph_source


def check_options(entry: dict[str, Any], document: Document, place: Place) -> dict[str, Any]:
    """A recipe's choices among numbers do not take them as text."""
    options = {
        k: int(v) if isinstance(v, str) and re.fullmatch("[0-9]{1,9}", v) else v
        for k, v in entry.items()
    }
    document.read(Recipe, options, place)
    return options


@dataclass(frozen=True)
class Wanted:
    source: str
    options: dict[str, Any]

    def outline(self) -> Subject:
        """What can be known without converting. It raises for a recipe that cannot work."""
        recipe = read_recipe(None, self.options)
        target = load_plugin("target", recipe.target)
        is_text = not is_graph_source(self.source, recipe.arch)
        target.cell("text" if is_text else "classification", recipe.quant)
        target.check_recipe(recipe)
        key = json.dumps([self.source, self.options], sort_keys=True, default=str)
        digest = hashlib.sha256(key.encode()).hexdigest()
        return Subject(
            kind="bundle", is_text=is_text, sha256=digest, runtimes=list(target.runtimes)
        )

    def made(self, parent: Path) -> Subject:
        """A resumed campaign goes on with the bundle that it began with."""
        folder = parent / self.outline().sha256[:16]
        if not (folder / MANIFEST_NAME).exists():
            convert(self.source, output=folder, **self.options)
        return bundle_subject(folder)
