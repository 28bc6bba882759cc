"""An embedding model with its float32 weights, computed in NumPy."""

from collections.abc import Iterator

from edgekit.blocks import Block, apply_blocks
from edgekit.common.progress import track
from edgekit.llm.prompts.tokenizer import Tokenizer
from edgekit.tasks.embedding import Embedder
from edgekit_converters.emitters.numpy import NumpyOps
from edgekit_zoo.embedding.checkpoint import EncoderCheckpoint


def loaded_blocks(checkpoint: EncoderCheckpoint, stage: str) -> Iterator[Block]:
    return (block.loaded(checkpoint.weights.read) for block in track(checkpoint.spec.blocks, stage))


def float_embedder(checkpoint: EncoderCheckpoint) -> Embedder:
    blocks, ops = list(loaded_blocks(checkpoint, "Reading the float model")), NumpyOps()
    tokenizer = Tokenizer(checkpoint.tokenizer, f"The tokenizer of {checkpoint.source.name}")
    return Embedder(
        checkpoint.record, tokenizer, lambda ids: apply_blocks(blocks, ops, ids[None])[0]
    )
