"""The one reader of YAML. It gives plain values, with the line of every key."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import yaml
from pydantic import ValidationError

from edgekit.errors import InputError
from edgekit.files.schema import Model, Place, problems_of

MAX_CHARACTERS = 2 << 20
MAX_DEPTH = 12
MAX_VALUES = 100_000


@dataclass(frozen=True)
class Document:
    name: str
    #: Scalars stay text until a schema reads them: YAML would take ``off`` for false.
    values: Any
    lines: dict[Place, int]

    def error(self, place: Place, problem: str) -> InputError:
        known = next(place[:n] for n in range(len(place), -1, -1) if place[:n] in self.lines)
        key = f"{'.'.join(map(str, place))}: " if place else ""
        return InputError(f"{self.name}, line {self.lines[known]}: {key}{problem.rstrip('.')}.")

    def read(self, schema: type[Model], values: Any, place: Place = ()) -> Model:
        try:
            return schema.model_validate(values)
        except ValidationError as invalid:
            found = problems_of(schema, invalid)
            problems = (str(self.error((*place, *key), why)) for key, why in found)
            raise InputError(" ".join(problems)) from invalid


def parse_document(
    text: str, name: str, holds_names: Callable[[Place], bool] = lambda place: False
) -> Document:
    """Parses YAML.

    Keys may be spelled like flags and in any letter case, and an empty value is left out.

    But where ``holds_names`` is true of a mapping's place, its keys are the user's own names.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is larger than the limit of {MAX_CHARACTERS >> 20} MiB of YAML.")
    try:
        # Text copied from a web page may have no-break spaces, which YAML takes for letters.
        root = yaml.compose(text.replace(":\xa0", ": "), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from error
    document = Document(name, {}, {(): 1})
    budget = iter(range(MAX_VALUES))

    def plain(node: yaml.Node, place: Place) -> Any:
        if len(place) > MAX_DEPTH or next(budget, None) is None:
            raise document.error(place[:2], "it is nested too deeply, or repeats itself too often")
        if isinstance(node, yaml.SequenceNode):
            for n, item in enumerate(node.value):
                document.lines[(*place, n)] = item.start_mark.line + 1
            return [plain(item, (*place, n)) for n, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else node.value
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise document.error(place, "a key must be plain text")
            key = key_node.value.strip()
            if key_node.tag.endswith(":merge") and isinstance(value, yaml.MappingNode):
                if value.start_mark.index <= node.start_mark.index < value.end_mark.index:
                    raise document.error(place, "it merges itself")
                merged |= plain(value, place)
                continue
            if not holds_names(place):
                key = key.lower().replace("-", "_").replace(" ", "_")
            document.lines[(*place, key)] = key_node.start_mark.line + 1
            if key in own:
                raise document.error((*place, key), "it is given twice")
            own[key] = plain(value, (*place, key))
        return {k: v for k, v in (merged | own).items() if v is not None or holds_names(place)}

    return document if root is None else replace(document, values=plain(root, ()))
