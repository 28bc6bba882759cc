"""Models that a campaign converts or scores. This is the agents' one use of the converters."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit._bundle.manifest import MANIFEST_NAME, Task
from edgekit._errors import InputError
from edgekit._files import read_json_object
from edgekit._load import open_to_run
from edgekit._plugins import load_plugin
from edgekit_agents.campaigns.document import Document, Place
from edgekit_agents.tasks import Subject, bundle_subject
from edgekit_converters.graphs import evaluation
from edgekit_converters.pipeline import convert
from edgekit_converters.recipe import QUANTIZATIONS, Recipe, read_recipe
from edgekit_converters.targets import Target
from edgekit_converters.text import choices
from edgekit_converters.text.questions import read_questions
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

    @property
    def is_text(self) -> bool:
        return not is_graph_source(self.source, self.options.get("arch"))

    @property
    def _task(self) -> Task:
        return "text" if self.is_text else "classification"

    def _target(self, quant: str | None = None) -> Target:
        target: Target = load_plugin("target", read_recipe(None, self.options).target)
        target.cell(self._task, quant)
        return target

    def quants(self) -> list[str]:
        """Those of its target, for its kind of model."""
        return list(self._target().quants(self._task))

    def sketch(self) -> "Wanted | None":
        """In the place of a long calibration: a poorer bundle that is no slower and no larger."""
        options = QUANTIZATIONS[self.options["quant"]].options if self.is_text else ()
        if "calibration_windows" not in options:
            return None
        least = {"calibration_windows": 1, "max_wide_share": 0, "max_hot_share": 0}
        changes = {key: value for key, value in least.items() if key in options}
        return Wanted(self.source, self.options | changes | {"max_kl": 100, "min_agreement": 0})

    def outline(self) -> Subject:
        """What can be known without converting. It raises for a recipe that cannot work."""
        recipe = read_recipe(None, self.options)
        (target := self._target(recipe.quant)).check_recipe(recipe)
        key = json.dumps([self.source, self.options], sort_keys=True, default=str)
        digest = hashlib.sha256(key.encode()).hexdigest()
        return Subject(
            kind="bundle", is_text=self.is_text, sha256=digest, runtimes=list(target.runtimes)
        )

    def folder(self, parent: Path) -> Path:
        return parent / self.outline().sha256[:16]

    def made(self, parent: Path, keep: bool = False) -> Subject:
        """A resumed campaign goes on with the bundle that it began with."""
        folder = self.folder(parent)
        if not (folder / MANIFEST_NAME).exists():
            convert(self.source, output=folder, keep=keep, **self.options)
        return bundle_subject(folder)


def recipe_options(path: Path | None, calibration: Path | None) -> dict[str, Any]:
    """What the user set, with paths that hold in any folder."""
    recipe = read_recipe(path and path.absolute(), {"calibration": calibration})
    given = recipe.model_dump(exclude_unset=True, exclude={"version"})
    return {
        k: str(v.expanduser().absolute()) if isinstance(v, Path) else v for k, v in given.items()
    }


def accuracy_on(bundle: Path, data: Path) -> float:
    """Computed on this host."""
    found = evaluation.evaluate(open_to_run(bundle, allow_fallback=True), data)
    if found.accuracy is None:
        raise InputError(f"{data} gives no accuracy: {found.unmeasured['accuracy']}.")
    return found.accuracy


def check_questions(path: Path) -> Path:
    if read_questions(path)[0].answer is None:
        raise InputError(f"{path} has no answers")
    return path


def choice_scores(subject: Subject, path: Path, kept: Path) -> dict[str, Any]:
    """They are computed on this host, once for each bundle and set of questions."""
    questions = read_questions(path)
    file = kept / hashlib.sha256(f"{subject.sha256} {questions}".encode()).hexdigest()[:16]
    with suppress(InputError):
        return read_json_object(file)
    bundle = open_to_run(subject.files[MANIFEST_NAME].parent, allow_fallback=True)
    scores = choices.summarize(questions, choices.answer(bundle, questions, threads=None))
    kept.mkdir(exist_ok=True)
    file.write_text(json.dumps(scores), encoding="utf-8")
    return scores
