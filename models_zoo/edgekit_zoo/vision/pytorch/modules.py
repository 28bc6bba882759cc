"""A ``torch.nn.Module`` that a user gives, and what it takes."""

import copy
import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from edgekit.bundle.source import Source
from edgekit.bundle.vision import Preprocess
from edgekit.errors import InputError
from edgekit_zoo.vision.library_answers import Library
from edgekit_zoo.vision.open_sizes import for_inputs
from edgekit_zoo.vision.preprocessing import PartialPreprocess
from edgekit_zoo.vision.proportions import open_sides
from edgekit_zoo.vision.pytorch.libraries import Timm
from edgekit_zoo.vision.pytorch.module_calls import bind, by_name
from edgekit_zoo.vision.pytorch.torch_answers import timm_answerer
from edgekit_zoo.vision.pytorch.torch_export import example_picture, export
from edgekit_zoo.vision.source import GraphSource, ReadOptions

_Tensors = dict[str, torch.Tensor]


def from_module(module: Any, example: Any, options: ReadOptions) -> GraphSource:
    """``example`` has the ``example_inputs``, if the user gave any.

    The caller's module is left as it was, on its device and in its mode.
    """
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"A source is a name, a path or a module, not {type(module)}.")
    if example is not None and options.shapes:
        raise InputError("Give `example_inputs=` or `shape=`, and not both.")
    model = copy.deepcopy(module).to("cpu", torch.float32)
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.contiguous().numpy().tobytes())
    name = type(module).__name__
    origin = Source(kind="module", name=name, architecture=name, sha256=digest.hexdigest())
    if example is not None:
        return called_with(model, origin, *_tensors_and_settings(by_name(model, example)), options)
    seeded = torch.Generator().manual_seed(0)
    inputs = {name: torch.randn(shape, generator=seeded) for name, shape in options.shapes.items()}
    return called_with(model, origin, inputs, {}, options)


def called_with(
    model: torch.nn.Module,
    origin: Source,
    inputs: _Tensors,
    settings: Mapping[str, Any],
    options: ReadOptions,
) -> GraphSource:
    """Describes a module that takes such ``inputs``, and always these ``settings``."""
    names, call = bind(model, list(inputs) or [""], settings)
    if options.preprocess or not inputs:
        recipe = _picture_input(model, [list(x.shape) for x in inputs.values()], options)
        picture = {(name := names[0] or "image"): example_picture(recipe)}
        exported = partial(export, model, picture, call, open_sides(recipe, name))
        # Unless the user says what it takes, that came from its pretrained_cfg.
        library = None if options.preprocess else Library("timm", partial(timm_answerer, model))
        return GraphSource(origin, exported, recipe, library=library)
    ordered = {name or "input": inputs[name] for name in names}
    sizes = for_inputs(options.open_sizes, {name: x.shape for name, x in ordered.items()})
    return GraphSource(
        origin,
        partial(export, model, ordered, call, sizes if options.keeps_open else {}),
        None,
        example={name: tensor.numpy() for name, tensor in ordered.items()},
        has_open_sizes=bool(sizes),
    )


def _tensors_and_settings(given: Mapping[str, Any]) -> tuple[_Tensors, dict[str, Any]]:
    tensors, settings = {}, {}
    for name, value in given.items():
        if isinstance(value, torch.Tensor | np.ndarray):
            tensor = torch.as_tensor(value).detach().cpu().clone()
            tensors[name] = tensor.float() if tensor.is_floating_point() else tensor
        elif value is None or isinstance(value, bool | int | float | str):
            settings[name] = value
        else:
            raise InputError(
                f"`example_inputs=` has a {type(value).__name__} as {name}, and a bundle takes "
                "only tensors. Wrap the module in one that takes them one by one."
            )
    if not tensors:
        raise InputError("`example_inputs=` holds no tensor.")
    return tensors, settings


def _picture_input(
    model: torch.nn.Module, shapes: list[list[int]], options: ReadOptions
) -> Preprocess:
    config, stated = getattr(model, "pretrained_cfg", None), options.preprocess
    if not config and not stated:
        raise InputError(
            "A module does not say what it takes. Give `example_inputs=` for tensors, or "
            "preprocess='imagenet size=224' or the like for pictures."
        )
    if shapes:
        if len(shapes) > 1 or len(shapes[0]) != 4:
            raise InputError("preprocess is for a model whose one input is a batch of pictures.")
        stated = stated.for_input(shapes[0])
    own = Timm(type(model).__name__, config, {}).preprocess if config else PartialPreprocess()
    recipe = options.for_target(stated.over(own).settled())
    if shapes and shapes[0][1:] != recipe.input_shape[1:]:
        raise InputError(f"shape is {shapes[0]}, and preprocess makes it {recipe.input_shape}.")
    return recipe
