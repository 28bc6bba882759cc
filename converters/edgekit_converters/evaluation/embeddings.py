"""An embedding model's vectors for a user's texts, against those of its float source."""

from pathlib import Path
from typing import Any

from edgekit.bundle.folder import Bundle
from edgekit.errors import InputError
from edgekit.llm.options import LoadOptions
from edgekit.loading import open_model
from edgekit_converters.evaluation.recorded_source import if_at_hand
from edgekit_converters.models.float_encoder import float_embedder, vectors_of
from edgekit_converters.verification.embeddings import figures_of, texts_of
from edgekit_zoo.origins.provenance import check_same, spelled
from edgekit_zoo.text.embedding_checkpoint import open_encoder

_MOST_TEXTS = 1000


def evaluate(bundle: Bundle, data: Path, source: str | None, threads: int | None) -> dict[str, Any]:
    texts = texts_of(data, _MOST_TEXTS)
    recorded = bundle.manifest.source
    # A bundle is untrusted, so what only its manifest names is never downloaded.
    checkpoint, why = if_at_hand(
        lambda: open_encoder(source or spelled(recorded), offline=not source), bool(source)
    )
    if checkpoint is None:
        raise InputError(f"Vectors are compared with the float model's, and {why}")
    check_same(checkpoint.source, recorded)
    ours = vectors_of(open_model(bundle, threads, LoadOptions()), texts, "Embedding")
    truths = vectors_of(float_embedder(checkpoint), texts, "Running the float model")
    return {"samples": len(texts), **figures_of(ours, truths), "unmeasured": {}}
