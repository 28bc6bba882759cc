"""Mamba-2: state-space layers alone, with neither attention nor an MLP."""

import math
from collections.abc import Mapping

from edgekit_zoo.architectures.parts import layer_indices
from edgekit_zoo.blocks import (
    Convolution,
    GroupedNorm,
    Layer,
    Linear,
    Recurrence,
    RecurrentMixer,
    Residual,
    RmsNorm,
)
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel

#: Mamba-2 has no positions, and so no limit of its own.
_LONGEST_CONTEXT = 1 << 20

#: What the configs of hybrids call each of Mamba-2's keys.
HYBRID_KEYS = {
    "num_heads": "mamba_n_heads",
    "head_dim": "mamba_d_head",
    "n_groups": "mamba_n_groups",
    "state_size": "mamba_d_state",
    "conv_kernel": "mamba_d_conv",
    "use_conv_bias": "mamba_conv_bias",
    "use_bias": "mamba_proj_bias",
}


def describe(config: Config) -> LanguageModel:
    config.set_defaults(num_heads=128, head_dim=64, n_groups=8, state_size=128)
    # Published configs have these, and in float32 transformers computes the same without them.
    config.ignore("residual_in_fp32", "rescale_prenorm_residual", "rms_norm", "norm_before_gate")
    hidden, epsilon = config.size("hidden_size"), config.number("layer_norm_epsilon", 1e-5)
    inner, keys = hidden * config.size("expand", 2), {key: key for key in HYBRID_KEYS}

    def layer(index: int) -> Layer:
        norm = RmsNorm(f"layers.{index}.mixer_norm", f"model.layers.{index}.norm", hidden, epsilon)
        return Layer(Residual(norm, mixer(config, keys, index, "mixer", inner, epsilon)))

    return LanguageModel(
        architecture="mamba2",
        vocab_size=config.size("vocab_size"),
        max_context=_LONGEST_CONTEXT,
        layers=tuple(map(layer, layer_indices(config))),
        final_norm=RmsNorm("head", "model.norm_f", hidden, epsilon),
        tied=config.flag("tie_word_embeddings"),
    )


def mixer(
    config: Config, keys: Mapping[str, str], index: int, module: str, inner: int, epsilon: float
) -> RecurrentMixer:
    hidden, heads = config.size("hidden_size"), config.size(keys["num_heads"], 128)
    groups, has_bias = config.size(keys["n_groups"], 1), config.flag(keys["use_bias"])
    if inner % heads or config.get(keys["head_dim"], "auto") not in ("auto", inner // heads):
        config.refuse(keys["num_heads"], f"heads do not have {inner} channels between them")
    if heads % groups:
        config.refuse(keys["n_groups"], f"does not divide the {heads} heads")
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        config.refuse("hidden_act")
    # Version 5 of transformers spells infinity as an object.
    unlimited = None, [0, math.inf], (0, math.inf), [0, {"__float__": "Infinity"}]
    if config.get("time_step_limit") not in unlimited:
        config.refuse("time_step_limit")

    name, module = f"layers.{index}", f"model.layers.{index}.{module}"
    state_size = config.size(keys["state_size"], 256)
    recurrence = Recurrence(module, heads, groups, state_size, inner // heads, is_delta=False)
    channels, length = sum(recurrence.widths), config.size(keys["conv_kernel"], 4)
    return RecurrentMixer(
        Linear(f"{name}.in", (f"{module}.in_proj",), hidden, (inner, channels, heads), has_bias),
        Linear(f"{name}.mixer_out", (f"{module}.out_proj",), inner, (hidden,), has_bias),
        Convolution(f"{module}.conv1d", channels, length, config.flag(keys["use_conv_bias"], True)),
        recurrence,
        GroupedNorm(f"{module}.norm", inner // groups, groups, epsilon),
        gates_before_norm=True,
    )
