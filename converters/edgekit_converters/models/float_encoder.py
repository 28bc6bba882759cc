"""An embedding model with its float32 weights, computed in NumPy."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.tasks.embedding import Embedder
from edgekit_converters.models.reference.ops import NumpyOps
from edgekit_zoo.blocks import Block, apply_blocks
from edgekit_zoo.text.embedding_checkpoint import EncoderCheckpoint


def loaded_blocks(checkpoint: EncoderCheckpoint, stage: str) -> Iterator[Block]:
    return (block.loaded(checkpoint.weights.read) for block in track(checkpoint.spec.blocks, stage))


def vectors_of(embedder: Embedder, texts: Sequence[str], stage: str) -> Array:
    """Embeds the start of each text, and reports its progress under the name ``stage``."""
    return np.array([embedder.embed(text, truncate=True) for text in track(texts, stage)])


def float_embedder(checkpoint: EncoderCheckpoint) -> Embedder:
    blocks, ops = list(loaded_blocks(checkpoint, "Reading the float model")), NumpyOps()
    tokenizer = Tokenizer(checkpoint.tokenizer, f"The tokenizer of {checkpoint.source.name}")
    return Embedder(
        checkpoint.record, tokenizer, lambda ids: apply_blocks(blocks, ops, ids[None])[0]
    )
