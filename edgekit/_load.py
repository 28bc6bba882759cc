"""From a bundle's folder to a model that answers."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit._bundle.folder import Bundle, Runnable, open_bundle
from edgekit._engines.graph import open_graph, with_stand_ins
from edgekit._errors import InputError
from edgekit._host import default_threads
from edgekit._text.chunked_decoder import ChunkedDecoder, decode_part
from edgekit._text.graph_decoder import GraphDecoder
from edgekit._text.split_decoder import SplitDecoder
from edgekit._text.stateful_decoder import StatefulDecoder

if TYPE_CHECKING:
    from edgekit._vision.tensor_model import TensorModel

MAX_THREADS = 256


def load(
    bundle: str | os.PathLike[str],
    *,
    threads: int | None = None,
    context: int | None = None,
    allow_fallback: bool = False,
) -> Any:
    """Check a bundle's hashes and load it.

    Args:
        bundle: The bundle's folder.
        threads: CPU threads. The default is one per physical core, and at most 8.
        context: Tokens that the KV cache holds. The default is the one chosen at conversion.
        allow_fallback: If this machine lacks the bundle's processor, compute it on the CPU.

    Returns:
        By the bundle's task, a ``TextModel``, ``Classifier``, ``Segmenter`` or ``TensorModel``.
    """
    return open_model(open_to_run(Path(bundle), allow_fallback), threads=threads, context=context)


def open_to_run(folder: Path, allow_fallback: bool) -> Bundle:
    bundle = open_bundle(folder)
    if not allow_fallback:
        return bundle
    parts, stand_in = with_stand_ins(bundle.manifest.parts)
    if stand_in is None:
        return bundle
    warnings.warn(f"{folder} falls back to {stand_in.place}.", stacklevel=3)
    return Bundle(
        bundle.folder, bundle.manifest.model_copy(update={"parts": parts}), stand_in.place
    )


def open_model(bundle: Bundle, *, threads: int | None = None, context: int | None = None) -> Any:
    manifest = bundle.manifest
    if manifest.verification.status == "failed":
        warnings.warn(f"{bundle.folder} failed its verification and was kept anyway.", stacklevel=3)
    if manifest.source.random_weights:
        warnings.warn(
            f"{bundle.folder} has random weights: its answers mean nothing.", stacklevel=3
        )
    if manifest.task == "text":
        # Each task imports its own libraries, so that a board needs only those of what it runs.
        from edgekit._text.model import TextModel

        decoder = open_decoder(bundle.runnable, threads=threads, context=context)
        return TextModel(bundle, decoder, checked_threads(threads))
    if context is not None:
        raise InputError(f"Only a language model has a context, and this is for {manifest.task}.")
    return graph_model(bundle, threads)


def graph_model(bundle: Bundle, threads: int | None) -> "TensorModel":
    from edgekit._vision.classifier import Classifier
    from edgekit._vision.segmenter import Segmenter
    from edgekit._vision.tensor_model import TensorModel

    manifest = bundle.manifest
    graph = open_graph(bundle.folder, manifest.parts[0], threads=checked_threads(threads))
    kind = {"classification": Classifier, "segmentation": Segmenter}.get(manifest.task, TensorModel)
    return kind(manifest, graph)


def checked_threads(threads: int | None) -> int:
    threads = default_threads() if threads is None else threads
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}.")
    return threads


def open_decoder(
    model: Runnable, *, threads: int | None = None, context: int | None = None
) -> ChunkedDecoder:
    text, threads = model.text, checked_threads(threads)
    context = text.context_length if context is None else context
    if not isinstance(context, int) or not 2 <= context <= text.max_context_length:
        raise InputError(
            f"The context must be from 2 to this model's {text.max_context_length} tokens, "
            f"not {context!r}."
        )
    if decode_part(model).is_stateful:
        return StatefulDecoder(model, threads=threads, capacity=context)
    kind = SplitDecoder if len(model.plans.get("prefill", ())) > 1 else GraphDecoder
    return kind(model, threads=threads, capacity=context)
