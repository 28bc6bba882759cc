"""Typed reads from a ``config.json``, which remember what was never read."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn

from edgekit.errors import InputError
from edgekit.files.text import optional_json, read_text

MAX_SIZE = 1 << 24
ENCODER_TYPES = "bert", "distilbert", "roberta", "xlm-roberta"

# Configs collect harmless keys from every tool that touches them, so an unread key is refused
# only if its name says that it takes part in the arithmetic.
_ARITHMETIC = re.compile(
    r"(?:^|_)(?:act|activation|alibi|attention|attn|bias|cap|clip|experts?|layer|layernorm|layers"
    r"|logits?|moe|m?rope|multiplier|mup|norm|parallel|qk|residual|rotary|scalar|scale|scaling"
    r"|softcap|softcapping|window)(?:_|$)"
)
_TEXT_HEAD = re.compile(
    r"\w{1,80}For((?:Sequence|Token)Classification|QuestionAnswering|MultipleChoice)"
)
_TRAINING_ONLY = re.compile(r"dropout|pdrop|implementation|flash|init|loss|output_")


class Config:
    def __init__(self, values: Mapping[str, Any], name: str) -> None:
        self._values = values
        self._read: set[str] = set()
        self.name = name

    def set_defaults(self, **defaults: Any) -> None:
        self._values = {**defaults, **self._values}

    def with_values(self, values: Mapping[str, Any]) -> "Config":
        return Config({**self._values, **values}, self.name)

    def get(self, key: str, default: Any = None) -> Any:
        """An explicit ``null`` is returned as ``None``, not as the default."""
        self._read.add(key)
        return self._values.get(key, default)

    def size(self, key: str, default: int | None = None) -> int:
        value = self.optional_size(key) or default
        return value or self.refuse(key, "is missing")

    def optional_size(self, key: str, default: int | None = None) -> int | None:
        value = self.get(key, default)
        if value is not None and not (type(value) is int and 0 < value <= MAX_SIZE):
            self.refuse(key, f"must be a whole number from 1 to {MAX_SIZE}")
        return None if value is None else int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self.optional_number(key) or default
        return value or self.refuse(key, "is missing")

    def optional_number(self, key: str) -> float | None:
        value = self.get(key)
        if value is not None and not (type(value) in (int, float) and 0 < value < math.inf):
            self.refuse(key, "must be a positive number")
        return None if value is None else float(value)

    def numbers(self, key: str, count: int) -> list[float]:
        """Returns a list of ``count`` numbers, which are all 1 if the key is missing."""
        values = self.get(key) or [1] * count
        if not isinstance(values, list) or len(values) != count:
            self.refuse(key, f"must be {count} numbers")
        return [Config({key: value}, self.name).number(key) for value in values]

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key, default)
        if value not in (True, False, None):
            self.refuse(key, "must be true or false")
        return bool(value)

    def section(self, key: str) -> dict[str, Any]:
        value = self.get(key) or {}
        return dict(value) if isinstance(value, dict) else self.refuse(key, "must be an object")

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def inner(self, key: str, **defaults: Any) -> "Config":
        """Returns a section as a config of its own."""
        return Config(defaults | self.section(key), f"{self.name}, {key}")

    def unread(self, *, also_false: bool = False) -> list[str]:
        """Returns keys that are set to something and that nothing has read."""
        unread = ((key, value) for key, value in self._values.items() if key not in self._read)
        return [key for key, value in unread if value or (also_false and value is False)]

    def refuse_unread_arithmetic(self) -> None:
        for key in self.unread():
            if _ARITHMETIC.search(key) and not _TRAINING_ONLY.search(key):
                self.refuse(key, "changes the arithmetic and is not supported")

    def refuse(self, key: str, reason: str = "is not supported") -> NoReturn:
        shown = f" = {self._values[key]!r:.60}" if key in self._values else ""
        raise InputError(f"{self.name}: {key}{shown} {reason}.")


def takes_only_pictures(folder: Path) -> bool:
    """Says whether a checkpoint of transformers sees pictures, and reads and writes no text."""
    config = optional_json(folder / "config.json")
    processor = optional_json(folder / "preprocessor_config.json")
    takes_text = "vocab_size" in config or "text_config" in config or "decoder" in config
    return not takes_text and ("image_size" in config or "image_mean" in processor)


def is_vision_backbone(folder: Path) -> bool:
    """Says whether a checkpoint is a vision model without a head, such as a ``Dinov2Model``."""
    classes = optional_json(folder / "config.json").get("architectures")
    is_bare = isinstance(classes, list) and len(classes) == 1 and str(classes[0]).endswith("Model")
    return is_bare and takes_only_pictures(folder)


def folder_kind(folder: Path) -> Literal["timm", "transformers-vision", "embedding", "text"]:
    """Says which reader takes a checkpoint. A text model with a head for a task has none."""
    config = optional_json(folder / "config.json")
    heads = str(config.get("architectures"))
    if (
        "ForImageClassification" in heads
        or "ForObjectDetection" in heads
        or is_vision_backbone(folder)
    ):
        return "transformers-vision"
    modules = read_text(path) if (path := folder / "modules.json").is_file() else ""
    # With a pooling module, its makers mean it to give vectors, whatever it was trained from.
    if (head := _TEXT_HEAD.search(heads)) and "Pooling" not in modules:
        raise InputError(
            f"This checkpoint is a {head[0]}: a text model with a classifying head, for which "
            "edgekit has no task. It converts whole as a module, from token ids to logits. In "
            f"Python, load it with transformers' AutoModelFor{head[1]} and AutoTokenizer, and "
            "call edgekit.convert(model, example_inputs=inputs, dynamic_shapes=dict.fromkeys("
            'inputs, {1: "tokens"})), with inputs = dict(tokenizer("A text", return_tensors="pt")).'
        )
    if modules or config.get("model_type") in ENCODER_TYPES:
        return "embedding"
    return "timm" if "architecture" in config and "model_type" not in config else "text"
