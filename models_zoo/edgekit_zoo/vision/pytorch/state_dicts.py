"""A user's own weights: reading them without running code, and fitting them to a model."""

import argparse
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from edgekit.errors import InputError, warn, without_warnings

State = dict[str, torch.Tensor]

# Where training scripts put the weights. timm's own loader prefers the averaged ones too.
_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")


def read_state(path: Path) -> State:
    content: Any
    try:
        if path.suffix.lower() == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]), without_warnings():
                content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling raises whatever the damage leads it to.
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{path} holds more than tensors ({found[1]}), and reading that could run code. "
                "Save model.state_dict() instead."
            ) from error
        raise InputError(f"{path} is damaged, or is not a file of PyTorch weights.") from error
    if isinstance(content, Mapping):
        inner = (content[key] for key in _WRAPPERS if isinstance(content.get(key), Mapping))
        content = next(inner, content)
    if not isinstance(content, Mapping) or not all(map(torch.is_tensor, content.values())):
        raise InputError(f"{path} holds no state dict. Save model.state_dict().")
    for name, tensor in content.items():
        if tensor.is_floating_point() and not tensor.isfinite().all():
            raise InputError(f"{name} in {path} holds NaN or infinite values.")
    return {str(name): tensor for name, tensor in content.items()}


def fitted(build: Callable[[int | None], torch.nn.Module], state: State, name: str) -> Any:
    """Returns the model with these weights.

    ``build`` takes a number of classes, if not the usual one.
    """
    model = build(None)
    wanted = model.state_dict()
    state = _with_plain_head(_without_wrappers(state, wanted), wanted)
    resized = [key for key in wanted if key in state and state[key].shape != wanted[key].shape]
    if resized and state[resized[-1]].ndim:
        model = build(len(state[resized[-1]]))
        wanted = model.state_dict()
    problems = [
        *(f"it lacks {key}" for key in wanted if key not in state and "num_batches" not in key),
        *(f"the architecture has no {key}" for key in state if key not in wanted),
        *(
            f"{key} has the shape {list(state[key].shape)} instead of {list(wanted[key].shape)}"
            for key in wanted
            if key in state and state[key].shape != wanted[key].shape
        ),
    ]
    if problems:
        more = f", and {len(problems) - 1} more tensors differ" if len(problems) > 1 else ""
        raise InputError(f"The weights do not fit {name}: {problems[0]}{more}.")
    model.load_state_dict(state, strict=False)
    return model


def _without_wrappers(state: State, wanted: State) -> State:
    """Takes wrappers' prefixes off the tensors' names.

    DataParallel, torch.compile and Lightning each put a prefix before every name.
    """
    while not state.keys() & wanted.keys():
        prefixes = {key.partition(".")[0] for key in state}
        if len(prefixes) != 1 or not all("." in key for key in state):
            break
        state = {key.partition(".")[2]: tensor for key, tensor in state.items()}
    return state


def _with_plain_head(state: State, wanted: State) -> State:
    """Fine-tuners often replace the last layer by a Sequential of dropout and a linear layer."""
    renamed = {key: re.sub(r"\.\d+(\.\w+)$", r"\1", key) for key in state.keys() - wanted.keys()}
    if len(renamed) != 2 or set(renamed.values()) != wanted.keys() - state.keys():
        return state
    warn(
        f"{min(renamed)} is read as {renamed[min(renamed)]}. If its Sequential held more than "
        "dropout, give edgekit.convert the module itself."
    )
    return {renamed.get(key, key): tensor for key, tensor in state.items()}
