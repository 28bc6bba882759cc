"""Comparing an embedding model with sentence-transformers, from text to vector."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from edgekit.bundle.verification import LibraryCheck
from edgekit.common.arrays import Array
from edgekit.tasks.embedding import Embedder
from edgekit_converters.verification.text_library import tokens
from edgekit_converters.verification.text_library.answers import of_sentence_transformers
from edgekit_converters.verification.text_library.asking import ask
from edgekit_converters.verification.text_library.inputs import TEXTS
from edgekit_zoo.checkpoints.source_libraries import installed
from edgekit_zoo.text.embedding_checkpoint import EncoderCheckpoint

_LIBRARY = "sentence-transformers"
#: Both sides compute in float32. The gate holds the bundle to edgekit's side.
_MOST_RELATIVE_ERROR = 1e-3


def start_for_embedder(checkpoint: EncoderCheckpoint) -> Callable[[Embedder], LibraryCheck | None]:
    """Begins the comparison, and returns a function that ends it with the float model.

    With transformers alone, only the tokens are compared.
    """
    files, spec = checkpoint.tokenizer_files, checkpoint.spec
    if (library := installed(_LIBRARY)) is None:
        pending = tokens.start(files, partial(tokens.read, files, files.folder, spec.vocab_size))
        return lambda embedder: pending()
    too_long = " ".join(map(str, range(spec.max_tokens + 8)))
    texts = [*TEXTS, too_long]
    question = partial(of_sentence_transformers, checkpoint.folder, texts, spec.positions)
    answer = ask(_LIBRARY, question, needs_torch=True)

    def check(embedder: Embedder) -> LibraryCheck | None:
        if (theirs := answer()) is None:
            tokens.refuse_doubt(files)
            return None
        fault = next(_faults(embedder, texts, theirs), None)
        return LibraryCheck(library=library, inputs=len(texts) * len(theirs), fault=fault)

    return check


def _faults(embedder: Embedder, texts: list[str], theirs: dict[str | None, Array]) -> Iterator[str]:
    for name, truths in theirs.items():
        prompted = f" with the prompt {name[:40]!r}" if name else ""
        if name and name not in embedder.prompts:
            yield f"has the prompt {name[:40]!r}"
            continue
        ours = embedder.embed(texts, prompt_name=name, truncate=True)
        if ours.shape != truths.shape:
            yield f"gives vectors of {truths.shape[1]} values"
            continue
        for text, vector, truth in zip(texts, ours, truths, strict=True):
            if not np.linalg.norm(vector - truth) <= _MOST_RELATIVE_ERROR * np.linalg.norm(truth):
                yield f"gives another vector for {text[:40]!r}{prompted}"
