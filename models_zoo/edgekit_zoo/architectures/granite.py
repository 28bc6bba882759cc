"""Granite 3: Llama with a constant factor on its embeddings, scores, branches and logits."""

from dataclasses import replace

from edgekit_zoo.architectures import llama
from edgekit_zoo.blocks import Attention, Branch
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.language_model import LanguageModel


def describe(config: Config) -> LanguageModel:
    return with_multipliers(llama.describe(config), config)


def with_multipliers(spec: LanguageModel, config: Config) -> LanguageModel:
    residual, scale = (config.number(f"{of}_multiplier", 1) for of in ("residual", "attention"))

    def scaled(branch: Branch) -> Branch:
        branch = replace(branch, writer=branch.writer.scaled(residual))
        return replace(branch, scale=scale) if isinstance(branch, Attention) else branch

    return replace(
        spec,
        layers=tuple(layer.rewritten(Branch, scaled) for layer in spec.layers),
        embedding_scale=config.number("embedding_multiplier", 1),
        final_norm=replace(spec.final_norm, factor=1 / config.number("logits_scaling", 1)),
    )
