"""Filling in a manifest."""

import hashlib
import json
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from edgekit import __version__
from edgekit._bundle.manifest import FileEntry, KvCache, Text
from edgekit._files import sha256_of
from edgekit._text.chat_template import ChatTemplate
from edgekit_converters.chat_format import derive
from edgekit_converters.recipe import Settings
from edgekit_zoo.checkpoint import Checkpoint

TOKENIZER_FILE = "tokenizer.json"

_TOOLS = ("numpy", "onnx-ir", "onnxruntime", "tokenizers")


def describe_text(
    checkpoint: Checkpoint, settings: Settings, template: ChatTemplate | None
) -> Text:
    spec, files = checkpoint.spec, checkpoint.tokenizer_files
    by_id = sorted((number, token) for token, number in checkpoint.tokenizer.vocabulary().items())
    return Text(
        tokenizer=TOKENIZER_FILE,
        vocab_size=spec.vocab_size,
        vocab_sha256=hashlib.sha256(json.dumps(by_id).encode()).hexdigest(),
        hidden_size=spec.hidden_size,
        context_length=settings.context,
        max_context_length=spec.max_context,
        chunk=settings.chunk,
        stop_ids=checkpoint.stop_ids,
        special_tokens=files.special_tokens,
        chat_template=files.chat_template,
        chat_format=derive(template) if template else None,
        kv_cache=KvCache(layers=len(spec.layers), heads=spec.kv_heads, head_dim=spec.head_dim),
        ropes=list(spec.ropes),
    )


def list_files(folder: Path) -> dict[str, FileEntry]:
    return {
        path.relative_to(folder).as_posix(): FileEntry(
            size_bytes=path.stat().st_size, sha256=sha256_of(path)
        )
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def tool_versions() -> dict[str, str]:
    versions = {"edgekit": __version__}
    for tool in _TOOLS:
        try:
            versions[tool] = version(tool)
        except PackageNotFoundError:  # Installed under another name, as onnxruntime-gpu is.
            continue
    return versions
