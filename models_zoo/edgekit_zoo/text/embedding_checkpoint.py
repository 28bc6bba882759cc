"""Opening a sentence-transformers folder: its encoder, and its pooling, normalising and prompts."""

import json
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle.embedding import EmbeddingRecord
from edgekit.bundle.source import Source
from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import read_json_object
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.lora import ADAPTER_CONFIG
from edgekit_zoo.checkpoints.tokenizer.tokenizer_classes import normalizers_of
from edgekit_zoo.checkpoints.tokenizer.tokenizer_files import TokenizerFiles, read_tokenizer
from edgekit_zoo.checkpoints.weights import SafetensorsWeights, Weights, check_tensors, weight_files
from edgekit_zoo.embedding.bert import MAX_TOKENS, TextEncoder, describe_encoder
from edgekit_zoo.embedding.modules import read_modules
from edgekit_zoo.origins.locate import locate
from edgekit_zoo.origins.provenance import source_at


@dataclass(frozen=True)
class EncoderCheckpoint:
    spec: TextEncoder
    weights: Weights
    #: The content of the bundle's ``tokenizer.json``.
    tokenizer: str
    #: The tokenizer as transformers has it, before sentence-transformers adds to it.
    tokenizer_files: TokenizerFiles
    record: EmbeddingRecord
    source: Source
    folder: Path


def open_encoder(source: str, *, offline: bool = False) -> EncoderCheckpoint:
    location = locate(source, offline=offline)
    folder, config_file = location.folder, location.folder / "config.json"
    if (folder / ADAPTER_CONFIG).is_file():
        raise InputError(
            f"{source} holds an adapter for an embedding model. Merge it in PEFT, and save that."
        )
    modules = read_modules(folder)
    config = Config(read_json_object(config_file), str(config_file))
    spec = describe_encoder(config, modules.max_tokens or MAX_TOKENS)
    weights = SafetensorsWeights(files := weight_files(folder))
    tensors = dict(tensor for block in spec.blocks for tensor in block.tensors())
    check_tensors(tensors, weights, folder, spec.architecture)

    tokenizer = read_tokenizer(folder)
    if tokenizer.truncates_left:
        raise InputError(
            f"The tokenizer of {source} has truncation_side = left, and a bundle keeps the start "
            "of a long text. If that will do, set it to right in tokenizer_config.json."
        )
    sizes = {"size": spec.hidden_size, "max_tokens": spec.max_tokens}
    record = {"tokenizer": "tokenizer.json", **sizes, **modules.record}
    return EncoderCheckpoint(
        spec,
        weights,
        _lowering(tokenizer.definition) if modules.lowers_case else tokenizer.definition,
        tokenizer,
        validate(EmbeddingRecord, record, f"The embedding model {source}"),
        source_at(location, spec.architecture, [config_file, modules.pooling_file, *files]),
        folder,
    )


def _lowering(tokenizer: str) -> str:
    """Returns a tokenizer that first puts a text in lower case, as sentence-transformers does."""
    definition = json.loads(tokenizer)
    steps = [{"type": "Lowercase"}, *normalizers_of(definition)]
    lowering = {"normalizer": {"type": "Sequence", "normalizers": steps}}
    return json.dumps(definition | lowering, ensure_ascii=False, separators=(",", ":"))
