"""From a bundle's folder to a model that answers."""

import os
import warnings
from pathlib import Path

from edgekit._bundle.folder import Runnable, open_bundle
from edgekit._errors import InputError
from edgekit._host import default_threads
from edgekit._text.decoder import Decoder
from edgekit._text.graph_decoder import GraphDecoder
from edgekit._text.model import TextModel
from edgekit._text.split_decoder import SplitDecoder

MAX_THREADS = 256


def load(
    bundle: str | os.PathLike[str], *, threads: int | None = None, context: int | None = None
) -> TextModel:
    """Check a bundle's hashes and load it.

    Args:
        bundle: The bundle's folder.
        threads: CPU threads. The default is one per physical core, and at most 8.
        context: Tokens that the KV cache holds. The default is the one chosen at conversion.
    """
    opened = open_bundle(Path(bundle))
    if opened.manifest.verification.status == "failed":
        warnings.warn(f"{bundle} failed its verification and was kept anyway.", stacklevel=2)
    return TextModel(opened, open_decoder(opened.runnable, threads=threads, context=context))


def open_decoder(
    model: Runnable, *, threads: int | None = None, context: int | None = None
) -> Decoder:
    text = model.text
    threads = default_threads() if threads is None else threads
    context = text.context_length if context is None else context
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}.")
    if not isinstance(context, int) or not 2 <= context <= text.max_context_length:
        raise InputError(
            f"The context must be from 2 to this model's {text.max_context_length} tokens, "
            f"not {context!r}."
        )
    kind = SplitDecoder if len(model.plans.get("prefill", ())) > 1 else GraphDecoder
    return kind(model, threads=threads, capacity=context)
