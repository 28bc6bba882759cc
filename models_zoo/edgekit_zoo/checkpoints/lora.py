"""PEFT LoRA adapters, merged into their base in float32 as each tensor is read."""

import re
from pathlib import Path

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.files.text import read_json_object
from edgekit_zoo.blocks import Shape
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.weights import SafetensorsWeights, Weights, no_weights_error
from edgekit_zoo.language_model import EMBEDDING, HEAD

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

# These describe training, or only say which tensors the adapter's file has.
_DESCRIPTIVE = (
    "auto_mapping",
    "bias",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",  # PEFT turns it off for linear layers.
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "runtime_config",
    "target_modules",
    "task_type",
    "unsloth_fixed",
)
# Other initialisations (PiSSA, OLoRA, LoftQ, CorDA) subtract from the base before training.
_KEEPS_THE_BASE = (True, False, None, "gaussian", "eva", "orthogonal")
_TENSOR = re.compile(
    r"(?P<module>.+?)\.(?:base_layer\.|modules_to_save\.)?"
    r"(?P<role>weight|bias|lora_[AB](?=\.weight)|lora_embedding_[AB]|lora_magnitude_vector)"
    r"(?:\.weight)?"
)


class Adapter:
    """An adapter's settings, checked before its base is looked for."""

    def __init__(self, folder: Path) -> None:
        path = folder / ADAPTER_CONFIG
        config = Config(read_json_object(path), str(path))
        if config.get("peft_type") != "LORA":
            config.refuse("peft_type", "is not supported. Only LORA is")
        if config.get("init_lora_weights") not in _KEEPS_THE_BASE:
            config.refuse(
                "init_lora_weights",
                "changes the base weights. Save the adapter as a plain LoRA, or merge it in PEFT",
            )
        self.base = str(config.get("base_model_name_or_path") or "")
        self.base_revision = str(config.get("revision") or "") or None
        self.dora = config.flag("use_dora")
        self.keeps_tie = config.flag("ensure_weight_tying")
        self._alpha = config.number("lora_alpha", 8)
        self._alphas = Config(config.section("alpha_pattern"), f"{path}, alpha_pattern")
        self._patterns = list(config.section("alpha_pattern"))
        self._rank_power = 0.5 if config.flag("use_rslora") else 1.0
        config.ignore(*_DESCRIPTIVE)
        for key in config.unread():
            config.refuse(key, "is a LoRA variant that is not supported. Merge it in PEFT first")
        self.path = folder / ADAPTER_WEIGHTS
        if not self.path.exists() and any(folder.glob("adapter_model.*")):
            raise no_weights_error(str(folder), [path.name for path in folder.iterdir()])

    def scale(self, module: str, rank: int) -> float:
        try:
            keys = [key for key in self._patterns if re.fullmatch(rf"(.*\.)?({key})", module)]
        except re.error as error:
            raise InputError(f"{self._alphas.name} has a bad pattern: {error}.") from error
        alpha = self._alphas.number(keys[0]) if keys else self._alpha
        return float(alpha / rank**self._rank_power)


class MergedWeights:
    def __init__(self, base: Weights, adapter: Adapter, *, tied: bool) -> None:
        self._base, self._adapter = base, adapter
        self._file = SafetensorsWeights([adapter.path])
        #: For each tensor of the model that changes, the adapter's tensors by role.
        self._changes: dict[str, dict[str, str]] = {}
        for stored in self._file.shapes:
            if ".original_module." in stored:  # PEFT's idle copy of a module that it replaced.
                continue
            if not (parts := _TENSOR.fullmatch(stored)):
                raise InputError(f"{adapter.path} has {stored}, which is not plain LoRA or DoRA.")
            role = parts["role"]
            target = f"{parts['module']}.{'bias' if role == 'bias' else 'weight'}"
            whole = role in ("weight", "bias")
            self._changes.setdefault(target, {})["whole" if whole else role] = stored
        if not self._changes:
            raise InputError(f"{adapter.path} has no tensors for the language model.")
        self.shapes: dict[str, Shape] = dict(base.shapes)
        if tied and self._changes.keys() & {EMBEDDING, HEAD}:
            if adapter.keeps_tie:
                raise InputError(
                    f"{adapter.path}: ensure_weight_tying is not supported. Merge it in PEFT first."
                )
            # PEFT changes one end and leaves the other, so the two are no longer one matrix.
            self.shapes[HEAD] = self.shapes[EMBEDDING]
        for name, change in self._changes.items():
            self._check(name, change)

    def _check(self, name: str, change: dict[str, str]) -> None:
        shapes = {role: self._file.shapes[stored] for role, stored in change.items()}
        fits = name in self.shapes
        if "whole" in shapes:  # A resized embedding comes this way.
            self.shapes[name] = shapes.pop("whole")
        if fits and shapes:
            rows, columns = self.shapes[name][0], self.shapes[name][-1]
            rank = shapes.get("lora_A", shapes.get("lora_embedding_A", (0,)))[0]
            plain: dict[str, Shape] = {"lora_A": (rank, columns), "lora_B": (rows, rank)}
            if self._adapter.dora:
                plain["lora_magnitude_vector"] = (rows,)
            lookup = {"lora_embedding_A": (rank, rows), "lora_embedding_B": (columns, rank)}
            if self._adapter.dora and name == EMBEDDING:
                raise InputError(f"{self._adapter.path}: use_dora on embeddings is not supported.")
            fits = shapes in (plain, lookup)
        if not fits:
            raise InputError(
                f"{self._adapter.path} does not fit {name} of its base. "
                "Name the checkpoint that it was trained on with `base=`."
            )

    def read(self, name: str, part: tuple[slice, ...] = ()) -> Array:
        return self._merged(name)[part] if name in self._changes else self._unchanged(name, part)

    def _merged(self, name: str) -> Array:
        stored = self._changes[name]
        change = {role: self._file.read(tensor) for role, tensor in stored.items()}
        weight = change["whole"] if "whole" in change else self._unchanged(name)
        if "lora_A" in change:
            rank, update = len(change["lora_A"]), change["lora_B"] @ change["lora_A"]
        elif "lora_embedding_A" in change:
            down, up = change["lora_embedding_A"], change["lora_embedding_B"]
            rank, update = len(down), down.T @ up.T
        else:
            return weight
        weight = weight + self._adapter.scale(name.removesuffix(".weight"), rank) * update
        if "lora_magnitude_vector" in change:
            weight *= (change["lora_magnitude_vector"] / np.linalg.norm(weight, axis=1))[:, None]
        return np.asarray(weight)

    def _unchanged(self, name: str, part: tuple[slice, ...] = ()) -> Array:
        is_tied_head = name == HEAD and name not in self._base.shapes
        return self._base.read(EMBEDDING if is_tied_head else name, part)
