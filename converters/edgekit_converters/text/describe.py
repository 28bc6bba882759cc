"""The manifest's record of a language model."""

import hashlib
import json

from edgekit._bundle.manifest import KvCache, Text
from edgekit._errors import InputError
from edgekit._text.chat_template import template_of
from edgekit_converters.recipe import Settings
from edgekit_converters.text.chat_format import derive
from edgekit_zoo.checkpoint import Checkpoint


def describe_text(checkpoint: Checkpoint, settings: Settings, longest: int) -> Text:
    spec, files = checkpoint.spec, checkpoint.tokenizer_files
    by_id = sorted((number, token) for token, number in checkpoint.tokenizer.vocabulary().items())
    if (tiling := checkpoint.tiling) and settings.tiles:
        if settings.tiles > tiling.max_tiles:
            raise InputError(f"This model takes 1 to {tiling.max_tiles} tiles.")
        tiling = tiling.model_copy(update={"tiles": settings.tiles})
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
        kv_cache=KvCache(
            layers=len(spec.layers),
            heads=spec.kv_heads,
            head_dim=spec.head_dim,
            ropes=[layer.rope for layer in spec.layers] * (len(spec.ropes) > 1),
        ),
        ropes=list(spec.ropes),
        tiling=tiling,
    )
    template = template_of(text)
    if tiling and not template:
        raise InputError("The checkpoint has no chat template, so pictures have no place.")
    chat = template and derive(template, tiling.image_token if tiling else "")
    return text.model_copy(update={"chat_format": chat})
