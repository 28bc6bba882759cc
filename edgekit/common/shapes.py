"""The shapes of a graph's inputs: as users write them, and where a file leaves a size open."""

import math
import re
from collections.abc import Mapping, Sequence

from edgekit.errors import InputError

MOST_INPUT_VALUES = 1 << 28

#: A shape as a file declares it. An open size is a name, or ``None`` if it has none.
OpenShape = Sequence[int | str | None]
#: By an input's name. The only input may go by the empty name.
Shapes = dict[str, list[int]]

_LONGEST_NAME = 200
_BATCH = re.compile(r".*batch.*|b|bs|bsz", re.IGNORECASE)
#: Exporters make up these names, which say nothing of the axis.
_MADE_UP = re.compile(r"\W*|none|-?\d+|(s|u|unk_*|.*dynamic.*|.*dim_*)\d+", re.IGNORECASE)


def parse_shapes(text: str) -> Shapes:
    """Reads ``1,3,224,224``, or ``image=1x3x224x224 mask=1,224``."""
    shapes = {}
    sizes = r"\[?([1-9]\d{0,8}(?:\s*[,xX]\s*[1-9]\d{0,8})*)\]?"
    item = re.compile(rf"[\s,;]*(?:([^\s=]+)\s*=\s*)?{sizes}(?![^\s,;])[\s,;]*")
    at = 0
    while at < len(text):
        if not (match := item.match(text, at)) or (match[1] or "") in shapes:
            raise InputError(f"`shape=` must look like 1,3,224,224 or NAME=1,128, not {text!r}.")
        shapes[match[1] or ""] = [int(size) for size in re.findall(r"\d+", match[2])]
        at = match.end()
    return shapes


def is_batch(shape: OpenShape, axis: int) -> bool:
    """Says whether an open size counts a batch, so that 1 is its usual value.

    Its name decides. A first axis without a telling name is a batch too, unless the shape suits a
    sequence as well: ``[?]``, or ``[?, 1, 80]`` with the batch second.
    """
    if _MADE_UP.fullmatch(name := str(shape[axis])[:_LONGEST_NAME]):
        return axis == 0 and len(shape) > 1 and not (len(shape) == 3 and shape[1] == 1)
    # On a later axis, N counts points or boxes as often as a batch.
    return bool(_BATCH.fullmatch(name)) or (axis == 0 and name.lower() == "n")


def fits(declared: OpenShape | None, shape: Sequence[int]) -> bool:
    """Says whether a shape is one that a file allows. ``None`` allows any number of axes."""
    if declared is None:
        return True
    same = (not isinstance(a, int) or a == b for a, b in zip(declared, shape, strict=False))
    return len(declared) == len(shape) and all(same)


def spelled(shape: OpenShape | None) -> str:
    if shape is None:
        return "any shape"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def described_input(name: str, shape: OpenShape, fill: float | None) -> str:
    return f"{name} {spelled(shape)}{'' if fill is None else f' filled with {fill:g}'}"


def settled_shapes(declared: Mapping[str, OpenShape | None], given: Shapes, model: str) -> Shapes:
    """Returns every input's whole shape, and asks for any size that nothing decides.

    A size that is given for one input holds for all that have its name.
    """
    given = _by_name(declared, given, model)
    named: dict[object, int] = {}
    for name, shape in given.items():
        for size, value in zip(declared[name] or (), shape, strict=False):
            is_named = isinstance(size, str) and not re.fullmatch(r"\W*|None|-1", size)
            if is_named and named.setdefault(size, value) != value:
                raise InputError(f"`shape=` makes {size} both {named[size]} and {value}.")

    def known(shape: OpenShape) -> list[int | None]:
        return [
            size if isinstance(size, int) else named.get(size, 1 if is_batch(shape, n) else None)
            for n, size in enumerate(shape)
        ]

    found = {name: [None] if shape is None else known(shape) for name, shape in declared.items()}
    if unknown := {n: shape for n, shape in found.items() if n not in given and None in shape}:
        inputs = ", ".join(f"{name} {spelled(declared[name])}" for name in unknown)
        example = " ".join(
            f"{name}={','.join('N' if size is None else str(size) for size in shape)}"
            for name, shape in {**given, **unknown}.items()
        )
        raise InputError(
            f"{model} leaves sizes open, which decide its time and memory: {inputs}. "
            f"Put your own in the place of each N: `shape='{example}'`."
        )
    shapes = {name: given.get(name) or [size or 0 for size in found[name]] for name in found}
    if sum(map(math.prod, shapes.values())) > MOST_INPUT_VALUES:
        raise InputError(f"The inputs of {model} have more than {MOST_INPUT_VALUES:,} values.")
    return shapes


def _by_name(declared: Mapping[str, OpenShape | None], given: Shapes, model: str) -> Shapes:
    """Checks the given shapes against the file's, and gives each its input's name."""
    shapes = {}
    for key, shape in given.items():
        if (
            name := next(iter(declared)) if not key and len(declared) == 1 else key
        ) not in declared:
            raise InputError(f"`shape=` must name an input of {model}: {', '.join(declared)}.")
        if not fits(declared[name], shape):
            raise InputError(
                f"{name} has the shape {spelled(declared[name])}, and `shape=` makes it {shape}."
            )
        shapes[name] = shape
    return shapes
