"""Falcon-H1: attention and Mamba-2 side by side in every layer, with many constant factors."""

from dataclasses import replace

from edgekit_zoo.architectures import mamba2
from edgekit_zoo.architectures.parts import Parts
from edgekit_zoo.blocks import Attention, GatedMlp, Layer, RecurrentMixer, Residual
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    config.set_defaults(
        num_key_value_heads=8, max_position_embeddings=8192, rms_norm_eps=1e-5, mamba_d_ssm=1024
    )
    config.ignore("num_logits_to_keep")
    if config.flag("mamba_proj_bias"):  # A factor on the input would not apply to it.
        config.refuse("mamba_proj_bias")
    parts = Parts(config)
    inner = config.size("mamba_d_ssm", parts.hidden * config.size("mamba_expand", 2))

    def factor(of: str) -> float:
        return config.number(f"{of}_multiplier", 1)

    def attention(index: int) -> Attention:
        block, each = parts.attention(index), factor("attention_in")
        reader = block.reader.scaled(each, each * factor("key"), each)
        return replace(block, reader=reader, writer=block.writer.scaled(factor("attention_out")))

    def mamba(index: int) -> RecurrentMixer:
        block = mamba2.mixer(config, mamba2.HYBRID_KEYS, index, "mamba", inner, parts.epsilon)
        factors = (factor("ssm_in") * each for each in config.numbers("ssm_multipliers", 5))
        widths = inner, *block.recurrence.widths, block.recurrence.heads
        return replace(
            block,
            reader=block.reader.scaled(*factors, widths=widths),
            writer=block.writer.scaled(factor("ssm_out")),
            norm=block.norm if config.flag("mamba_rms_norm") else None,
            gates_before_norm=not config.flag("mamba_norm_before_gate", True),
        )

    def mlp(index: int) -> GatedMlp:
        block = parts.mlp(index, modules=[f"feed_forward.{m}_proj" for m in ("gate", "up", "down")])
        gate, down = config.numbers("mlp_multipliers", 2)
        return replace(block, reader=block.reader.scaled(gate, 1), writer=block.writer.scaled(down))

    def layer(index: int) -> Layer:
        norm = parts.norm(index, "mixer_norm", "input_layernorm")
        return Layer(
            Residual(norm, attention(index), beside=mamba(index)),
            Residual(parts.norm(index, "mlp_norm", "pre_ff_layernorm"), mlp(index)),
        )

    spec = parts.model(layer, final_norm="model.final_layernorm")
    final_norm = replace(spec.final_norm, factor=factor("lm_head"))
    return replace(spec, embedding_scale=factor("embedding"), final_norm=final_norm)
