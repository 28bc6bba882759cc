"""Calling a module as its author does: inputs go in by name, and every output comes out by name."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from edgekit.errors import InputError

#: Gives what a model returns for a row of inputs.
Call = Callable[[torch.nn.Module, Sequence[torch.Tensor]], Any]

#: What libraries call the scores of classes.
MAIN_OUTPUTS = ("logits", "out")

_Parameter = inspect.Parameter


def by_name(model: torch.nn.Module, arguments: Any) -> dict[str, Any]:
    """Names one argument, or several in a row, as ``forward`` does. A mapping has its own names."""
    if isinstance(arguments, Mapping):
        return {str(name): value for name, value in arguments.items()}
    row = arguments if isinstance(arguments, list | tuple) else [arguments]
    by_place = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(model.forward).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind in by_place]
    if any(parameter.kind == _Parameter.VAR_POSITIONAL for parameter in parameters):
        names += [f"input{number or ''}" for number in range(len(names), len(row))]
    if len(names) < len(row):
        raise InputError(f"The module takes {len(names)} inputs, and was given {len(row)}.")
    return dict(zip(names, row, strict=False))


def bind(
    model: torch.nn.Module, names: Sequence[str], settings: Mapping[str, Any]
) -> tuple[list[str], Call]:
    """Returns the names in the order of ``forward``'s parameters, and the call that takes them so.

    Each call also gives the ``settings``.
    """
    parameters = inspect.signature(model.forward).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    with_names = (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
    known = [name for name, parameter in parameters.items() if parameter.kind in with_names]
    strange = [name for name in names if name not in known]
    # One input has only one place, and `forward(*inputs)` has no names to go by.
    if strange and (len(names) == 1 or (not known and _Parameter.VAR_KEYWORD not in kinds)):
        return list(names), lambda module, row: module(*row, **settings)
    if strange and _Parameter.VAR_KEYWORD not in kinds:
        raise InputError(
            f"The module has no input {strange[0]!r}. Name its inputs as its forward method does: "
            f"{', '.join(known)}."
        )
    ordered = [*(name for name in known if name in names), *strange]
    return ordered, lambda module, row: module(**dict(zip(ordered, row, strict=True)), **settings)


def named_outputs(result: Any) -> dict[str, torch.Tensor]:
    """Names a module's outputs.

    Those without a name of their own are ``output``, ``output1`` and so on.
    """
    outputs: dict[str, torch.Tensor] = {}
    for number, (path, tensor) in enumerate(_tensors(result, ())):
        is_named = any(isinstance(step, str) for step in path)
        name = ".".join(map(str, path)) if is_named else f"output{number or ''}"
        if outputs.setdefault(name, tensor) is not tensor:
            raise InputError(f"The module gives two outputs that would both be named {name}.")
    if not outputs:
        raise InputError("The module gives no tensor.")
    return dict(sorted(outputs.items(), key=lambda output: output[0] not in MAIN_OUTPUTS))


def _tensors(
    value: Any, path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
        return
    inner: Mapping[Any, Any]
    if isinstance(value, Mapping):
        inner = {str(key): item for key, item in value.items()}
    elif dataclasses.is_dataclass(value):
        inner = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, list | tuple):
        inner = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif value is None:
        inner = {}
    else:
        place = ".".join(map(str, path)) or "its result"
        raise InputError(
            f"The module gives a {type(value).__name__} as {place}, and a bundle holds only "
            "tensors. Wrap it in a module that returns those that you need."
        )
    for step, item in inner.items():
        yield from _tensors(item, (*path, step))
