"""Putting a language model together: its decoder, its eviction and its drafters."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgekit.bundle.folder import Bundle, CompiledDecoder
from edgekit.common.host import checked_threads
from edgekit.common.units import BYTES, parse_amount
from edgekit.errors import InputError, warn
from edgekit.llm.decoders.chunked import ChunkedDecoder, Decoder
from edgekit.llm.decoders.eviction import MAX_TOKENS, MIN_BUDGET, POLICIES, EvictingDecoder
from edgekit.llm.decoders.native import NativeDecoder
from edgekit.llm.decoders.recurrent import RecurrentDecoder
from edgekit.llm.decoders.single_graph import GraphDecoder
from edgekit.llm.decoders.split import SplitDecoder
from edgekit.llm.decoders.stateful import open_stateful
from edgekit.llm.drafters import Drafter, DraftModel, PromptLookup
from edgekit.llm.memory import Slots, fitted
from edgekit.llm.options import LoadOptions
from edgekit.llm.session import Session
from edgekit.llm.speculation import Speculator
from edgekit.llm.states.pool import PrefixPool
from edgekit.native.binding import RUNTIME


def _checked(name: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(
            f"The {name} must be from {least} to this model's {most} tokens, not {value!r}."
        )
    return value


def open_decoder(
    model: CompiledDecoder, *, threads: int | None = None, context: int | None = None
) -> ChunkedDecoder:
    text, threads = model.text, checked_threads(threads)
    context = text.context_length if context is None else context
    _checked("context", context, 2, text.max_context_length)
    decoder = _opener(model)(model, threads=threads, capacity=context)
    return RecurrentDecoder(decoder) if text.recurrent_states else decoder


def _opener(model: CompiledDecoder) -> Callable[..., ChunkedDecoder]:
    part = model.part_for("decode")
    if part.runtime == RUNTIME:
        return NativeDecoder
    if part.is_stateful:
        return open_stateful
    return SplitDecoder if len(model.plans.get("prefill", ())) > 1 else GraphDecoder


def open_session(bundle: Bundle, threads: int, options: LoadOptions) -> Session:
    slots = _slots(bundle, options)
    model = bundle.decoder
    drafters = list[Drafter]([PromptLookup()] if options.prompt_lookup else [])
    if options.draft and slots.draft:
        model = _sharing_threads(model)
    decoder: Decoder
    decoder = plain = open_decoder(model, threads=threads, context=slots.model)
    if options.kv_budget:
        limit = MAX_TOKENS if options.context is None else options.context
        limit = _checked("context", limit, 2, MAX_TOKENS)
        decoder = EvictingDecoder(plain, options.kv_policy or POLICIES[0], limit)
    if options.draft and slots.draft:
        draft = _sharing_threads(options.draft.decoder)
        small = open_decoder(draft, threads=threads, context=slots.draft)
        fits = slots.draft >= decoder.capacity
        follower = small if fits else EvictingDecoder(small, "window", only_guesses=True)
        drafters.append(DraftModel(follower, min(model.text.vocab_size, draft.text.vocab_size)))
    session = Session(decoder, Speculator(drafters), longest_reply=slots.model)
    session.kernels = plain.kernels
    for loaded in filter(None, (bundle, options.draft)):
        session.lock.watch(loaded)
    if options.prefix_memory and decoder is plain and plain.saved_bytes(1):
        session.pool = PrefixPool(
            session.cache, parse_bytes(options.prefix_memory, "prefix_memory")
        )
    if session.near_ties_may_differ and bundle.manifest.quant != "f32":
        _warn_if_batches_differ(bundle, plain)
    return session


def _slots(bundle: Bundle, options: LoadOptions) -> Slots:
    """It refuses what it can before anything is loaded."""
    text, draft = bundle.decoder.text, options.draft and options.draft.decoder.text
    if options.kv_policy not in (None, *POLICIES):
        raise InputError(f"The KV policy is {' or '.join(POLICIES)}, not {options.kv_policy!r}.")
    if options.kv_budget is not None:
        wanted = _checked("KV budget", options.kv_budget, MIN_BUDGET, text.max_context_length)
    elif options.kv_policy:
        raise InputError("`kv_policy=` chooses what to evict, so it needs `kv_budget=`.")
    else:
        wanted = text.context_length if options.context is None else options.context
        _checked("context", wanted, 2, text.max_context_length)
    if options.draft and draft and draft.vocab_sha256 != text.vocab_sha256:
        raise InputError(
            f"{options.draft.folder} has another vocabulary than {bundle.folder}, so it cannot be "
            "its draft. Take a smaller model of the same family, or use `prompt_lookup=`."
        )
    slots = Slots(wanted, min(max(wanted, MIN_BUDGET), draft.max_context_length) if draft else 0)
    if (budget := options.memory_budget) is None:
        return slots
    limit = parse_bytes(budget, "memory_budget")
    return fitted(bundle, options.draft, slots, limit, evicts=bool(options.kv_budget))


def parse_bytes(given: int | str, option: str) -> float:
    if re.fullmatch(r"\s*0+\s*([kmg]i?)?b?\s*", str(given), re.IGNORECASE):
        return 0
    return given if type(given) is int else parse_amount(str(given), BYTES, f"`{option}=`")


def _sharing_threads(model: CompiledDecoder) -> CompiledDecoder:
    return replace(model, parts=[part.with_settings(threads="shared") for part in model.parts])


def _warn_if_batches_differ(bundle: Bundle, decoder: Decoder) -> None:
    """Warns if speculation could change a reply.

    Rounded activations turn the last bit of a float into a visible change of the logits.
    """
    assert bundle.manifest.reference is not None
    ids = np.resize(bundle.manifest.reference.prompt_ids, min(8, decoder.capacity))
    together = decoder.extend(ids)
    decoder.truncate(len(ids) - 1)
    if not np.array_equal(together, decoder.extend(ids[-1:])):
        warn(
            f"{bundle.folder} rounds differently when it takes several tokens at once, so "
            "speculation breaks some near ties differently, and a reply may take another course. "
            "A bundle converted for the cpu target by this edgekit gives the same replies."
        )
    decoder.truncate(0)
