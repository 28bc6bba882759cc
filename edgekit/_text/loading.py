"""Putting a language model together: its decoder, its eviction and its drafters."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from edgekit._bundle.folder import Bundle, Runnable
from edgekit._errors import InputError
from edgekit._host import checked_threads
from edgekit._text.chunked_decoder import ChunkedDecoder, decode_part
from edgekit._text.decoder import Decoder
from edgekit._text.drafters import Drafter, DraftModel, PromptLookup
from edgekit._text.eviction import MAX_TOKENS, MIN_BUDGET, POLICIES, EvictingDecoder
from edgekit._text.graph_decoder import GraphDecoder
from edgekit._text.memory import Slots, fitted
from edgekit._text.model import TextModel
from edgekit._text.speculation import Speculator
from edgekit._text.split_decoder import SplitDecoder
from edgekit._text.stateful_decoder import StatefulDecoder
from edgekit._units import BYTES, parse_amount


@dataclass(frozen=True)
class TextOptions:
    """The arguments of ``load`` that only a language model takes."""

    context: int | None = None
    draft: Bundle | None = None
    prompt_lookup: bool = False
    kv_budget: int | None = None
    kv_policy: str | None = None
    memory_budget: int | str | None = None


def _checked(name: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(
            f"The {name} must be from {least} to this model's {most} tokens, not {value!r}."
        )
    return value


def open_decoder(
    model: Runnable, *, threads: int | None = None, context: int | None = None
) -> ChunkedDecoder:
    text, threads = model.text, checked_threads(threads)
    context = text.context_length if context is None else context
    _checked("context", context, 2, text.max_context_length)
    if decode_part(model).is_stateful:
        return StatefulDecoder(model, threads=threads, capacity=context)
    kind = SplitDecoder if len(model.plans.get("prefill", ())) > 1 else GraphDecoder
    return kind(model, threads=threads, capacity=context)


def open_text_model(bundle: Bundle, threads: int, options: TextOptions) -> TextModel:
    slots = _slots(bundle, options)
    model, drafters = bundle.runnable, list[Drafter]([PromptLookup()] * bool(options.prompt_lookup))
    if options.draft and slots.draft:
        model = _sharing_threads(model)
    decoder: Decoder
    decoder = plain = open_decoder(model, threads=threads, context=slots.model)
    if options.kv_budget:
        limit = MAX_TOKENS if options.context is None else options.context
        limit = _checked("context", limit, 2, MAX_TOKENS)
        decoder = EvictingDecoder(plain, options.kv_policy or POLICIES[0], limit)
    if options.draft and slots.draft:
        draft = _sharing_threads(options.draft.runnable)
        small = open_decoder(draft, threads=threads, context=slots.draft)
        follower = small if slots.draft >= decoder.capacity else EvictingDecoder(small, "window")
        drafters.append(DraftModel(follower, min(model.text.vocab_size, draft.text.vocab_size)))
    if drafters and bundle.manifest.quant != "f32":
        _warn_if_batches_differ(bundle, plain)
    speculator = Speculator(drafters)
    return TextModel(bundle, decoder, threads, speculator=speculator, longest_reply=slots.model)


def _slots(bundle: Bundle, options: TextOptions) -> Slots:
    """It refuses what it can before anything is loaded."""
    text, draft = bundle.runnable.text, options.draft and options.draft.runnable.text
    if options.kv_policy not in (None, *POLICIES):
        raise InputError(f"The KV policy is {' or '.join(POLICIES)}, not {options.kv_policy!r}.")
    if options.kv_budget is not None:
        wanted = _checked("KV budget", options.kv_budget, MIN_BUDGET, text.max_context_length)
    elif options.kv_policy:
        raise InputError("--kv-policy chooses what to evict, so it needs --kv-budget.")
    else:
        wanted = text.context_length if options.context is None else options.context
        _checked("context", wanted, 2, text.max_context_length)
    if options.draft and draft and draft.vocab_sha256 != text.vocab_sha256:
        raise InputError(
            f"{options.draft.folder} has another vocabulary than {bundle.folder}, so it cannot be "
            "its draft. Take a smaller model of the same family, or use --prompt-lookup."
        )
    slots = Slots(wanted, min(max(wanted, MIN_BUDGET), draft.max_context_length) if draft else 0)
    if (budget := options.memory_budget) is None:
        return slots
    limit = budget if type(budget) is int else parse_amount(str(budget), BYTES, "--memory-budget")
    return fitted(bundle, options.draft, slots, limit)


def _sharing_threads(model: Runnable) -> Runnable:
    parts = [
        p.model_copy(update={"settings": p.settings | {"threads": "shared"}}) for p in model.parts
    ]
    return replace(model, parts=parts)


def _warn_if_batches_differ(bundle: Bundle, decoder: Decoder) -> None:
    """Rounded activations turn the last bit of a float into a visible change of the logits."""
    assert bundle.manifest.reference is not None
    ids = np.resize(bundle.manifest.reference.prompt_ids, min(8, decoder.capacity))
    together = decoder.extend(ids)
    decoder.truncate(len(ids) - 1)
    if not np.array_equal(together, decoder.extend(ids[-1:])):
        warnings.warn(
            f"{bundle.folder} rounds differently when it takes several tokens at once, so "
            "speculation breaks some near ties differently, and a reply may take another course. "
            "On the cpu target, `convert --quant w8 --kv-cache int8` gives the same replies.",
            stacklevel=5,
        )
    decoder.truncate(0)
