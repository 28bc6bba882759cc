"""The manifest's record of a language model."""

import hashlib
import json

from edgekit.blocks.state import KvCache, RecurrentState
from edgekit.bundle.manifest import KvCacheRecord, Text
from edgekit.errors import InputError
from edgekit.llm.prompts.chat_template import template_of
from edgekit_converters.pipeline.chat_format import derive
from edgekit_converters.recipe import DecoderSettings
from edgekit_zoo.checkpoints.checkpoint import Checkpoint


def describe_text(checkpoint: Checkpoint, settings: DecoderSettings, longest: int) -> Text:
    spec, files = checkpoint.spec, checkpoint.tokenizer_files
    by_id = sorted((number, token) for token, number in checkpoint.tokenizer.vocabulary().items())
    if (tiling := checkpoint.tiling) and settings.tiles:
        if settings.tiles > tiling.max_tiles:
            raise InputError(f"This model takes 1 to {tiling.max_tiles} tiles.")
        tiling = tiling.model_copy(update={"tiles": settings.tiles})
    ropes = [spec.ropes.index(a.rope) if a.rope else None for a in spec.attentions]
    caches = [state for state in spec.states if isinstance(state, KvCache)]
    text = Text(
        tokenizer="tokenizer.json",
        vocab_size=spec.vocab_size,
        vocab_sha256=hashlib.sha256(json.dumps(by_id).encode()).hexdigest(),
        hidden_size=spec.hidden_size,
        context_length=settings.context,
        max_context_length=longest,
        chunk=settings.chunk,
        stop_ids=checkpoint.stop_ids,
        special_tokens=files.special_tokens,
        chat_template=files.chat_template,
        chat_format=None,
        kv_cache=KvCacheRecord(
            layers=len(caches),
            heads=caches[0].heads,
            head_dim=caches[0].head_dim,
            ropes=[] if set(ropes) == {0} else ropes,
        ),
        ropes=spec.ropes,
        recurrent_states=[list(s.shape) for s in spec.states if isinstance(s, RecurrentState)],
        tiling=tiling,
    )
    template = template_of(text)
    if tiling and not template:
        raise InputError("The checkpoint has no chat template, so pictures have no place.")
    chat = template and derive(template, tiling.image_token if tiling else "")
    return text.model_copy(update={"chat_format": chat})
