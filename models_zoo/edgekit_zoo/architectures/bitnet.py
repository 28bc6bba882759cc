"""BitNet b1.58: Llama with ternary weights, and a norm before each branch's last matrix."""

from dataclasses import replace
from typing import TypeVar

from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Branch, Layer, Linear, NormedLinear
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import rope_settings
from edgekit_zoo.checkpoints.ternary import ternary_storage
from edgekit_zoo.language_model import LanguageModel

_Branch = TypeVar("_Branch", bound=Branch)


def describe(config: Config) -> LanguageModel:
    config.set_defaults(hidden_act="relu2", rms_norm_eps=1e-5, num_key_value_heads=5)
    parts, bias = Parts(config, rope=rope_settings(config, 500_000)), config.flag("attention_bias")
    is_ternary = ternary_storage(config) is not None
    if bias and is_ternary:  # BitNet's makers' two kinds of layer scale a bias differently.
        config.refuse("attention_bias")

    def normed(branch: _Branch, index: int, role: str, module: str) -> _Branch:
        norm = parts.norm(index, role, module, branch.writer.inputs)
        return replace(branch, writer=NormedLinear(**vars(branch.writer), norm=norm))

    def layer(index: int) -> Layer:
        attention = parts.attention(index, qkv_bias=bias, out_bias=bias)
        return parts.layer(
            index,
            normed(attention, index, "out_norm", "self_attn.attn_sub_norm"),
            normed(parts.mlp(index), index, "down_norm", "mlp.ffn_sub_norm"),
        ).rewritten(Linear, lambda linear: replace(linear, is_ternary=is_ternary))

    return parts.model(layer)
