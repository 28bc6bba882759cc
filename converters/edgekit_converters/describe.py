"""Filling in a manifest."""

import hashlib
import json
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from edgekit import __version__
from edgekit._bundle.folder import Bundle
from edgekit._bundle.manifest import (
    MANIFEST_NAME,
    FileEntry,
    KvCache,
    Manifest,
    Reference,
    Text,
    Verification,
)
from edgekit._files import sha256_of
from edgekit._text.chat_template import template_of
from edgekit_converters.chat_format import derive
from edgekit_converters.recipe import Settings
from edgekit_converters.targets import Compiled
from edgekit_zoo.checkpoint import Checkpoint

_TOOLS = ("numpy", "onnx-ir", "onnxruntime", "onnxruntime-qnn", "tokenizers")


def describe_text(checkpoint: Checkpoint, settings: Settings) -> Text:
    spec, files = checkpoint.spec, checkpoint.tokenizer_files
    by_id = sorted((number, token) for token, number in checkpoint.tokenizer.vocabulary().items())
    text = Text(
        tokenizer="tokenizer.json",
        vocab_size=spec.vocab_size,
        vocab_sha256=hashlib.sha256(json.dumps(by_id).encode()).hexdigest(),
        hidden_size=spec.hidden_size,
        context_length=settings.context,
        max_context_length=spec.max_context,
        chunk=settings.chunk,
        stop_ids=checkpoint.stop_ids,
        special_tokens=files.special_tokens,
        chat_template=files.chat_template,
        chat_format=None,
        kv_cache=KvCache(layers=len(spec.layers), heads=spec.kv_heads, head_dim=spec.head_dim),
        ropes=list(spec.ropes),
    )
    template = template_of(text)
    return text.model_copy(update={"chat_format": template and derive(template)})


def finish(
    folder: Path,
    checkpoint: Checkpoint,
    settings: Settings,
    text: Text,
    compiled: Compiled,
    verification: Verification,
    reference: Reference,
) -> Bundle:
    """Adds the tokenizer and the manifest to the compiled parts."""
    (folder / text.tokenizer).write_text(checkpoint.tokenizer_files.definition, encoding="utf-8")
    manifest = Manifest(
        requires=["text", *compiled.requires],
        task="text",
        target=settings.target,
        quant=settings.quant,
        files=_list_files(folder),
        parts=compiled.parts,
        plans=compiled.plans,
        text=text,
        source=checkpoint.source,
        recipe=settings.as_recipe(),
        layers=compiled.layers,
        verification=verification,
        reference=reference,
        tools=_tool_versions(),
    )
    (folder / MANIFEST_NAME).write_text(manifest.model_dump_json(), encoding="utf-8")
    return Bundle(folder, manifest)


def _list_files(folder: Path) -> dict[str, FileEntry]:
    return {
        path.relative_to(folder).as_posix(): FileEntry(
            size_bytes=path.stat().st_size, sha256=sha256_of(path)
        )
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def _tool_versions() -> dict[str, str]:
    versions = {"edgekit": __version__}
    for tool in _TOOLS:
        try:
            versions[tool] = version(tool)
        except PackageNotFoundError:  # An extra, or installed under another name.
            continue
    return versions
