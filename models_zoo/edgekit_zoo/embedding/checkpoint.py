"""Opening a sentence-transformers folder: its encoder, and its pooling, normalising and prompts."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.bundle.embedding import EmbeddingRecord
from edgekit.bundle.source import Source
from edgekit.errors import InputError
from edgekit.files.schema import validate
from edgekit.files.text import parse_json, read_json_object, read_text
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.locate import locate
from edgekit_zoo.checkpoints.provenance import source_at
from edgekit_zoo.checkpoints.tokenizer_files import optional_json, read_tokenizer
from edgekit_zoo.checkpoints.weights import SafetensorsWeights, Weights, check_tensors, weight_files
from edgekit_zoo.embedding.bert import MAX_TOKENS, TextEncoder, describe_encoder

_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


@dataclass(frozen=True)
class EncoderCheckpoint:
    spec: TextEncoder
    weights: Weights
    #: The content of a ``tokenizer.json``.
    tokenizer: str
    record: EmbeddingRecord
    source: Source


def open_encoder(source: str) -> EncoderCheckpoint:
    location = locate(source)
    folder, config_file = location.folder, location.folder / "config.json"
    pooling_file, normalises = _modules(folder)
    settings = Config(
        optional_json(folder / "sentence_bert_config.json"), f"{folder}'s sentence_bert_config.json"
    )
    # Tokenizers without a limit state a huge one.
    stated = optional_json(folder / "tokenizer_config.json").get("model_max_length")
    longest = settings.size(
        "max_seq_length", stated if type(stated) is int and stated > 0 else MAX_TOKENS
    )
    spec = describe_encoder(Config(read_json_object(config_file), str(config_file)), longest)
    weights = SafetensorsWeights(files := weight_files(folder))
    check_tensors(
        dict(t for block in spec.blocks for t in block.tensors()),
        weights,
        folder,
        spec.architecture,
    )

    pooling = Config(read_json_object(pooling_file), str(pooling_file))
    usage = optional_json(folder / "config_sentence_transformers.json")
    if usage.get("truncate_dim"):
        Config(usage, f"{folder}'s config_sentence_transformers.json").refuse("truncate_dim")
    record = {
        "tokenizer": "tokenizer.json",
        "size": spec.hidden_size,
        "max_tokens": spec.max_tokens,
        "pooling": _pooling(pooling),
        "pools_prompt": pooling.flag("include_prompt", True),
        "normalises": normalises,
        "lowers_case": settings.flag("do_lower_case"),
        "prompts": usage.get("prompts") or {},
        "default_prompt": usage.get("default_prompt_name"),
    }
    return EncoderCheckpoint(
        spec,
        weights,
        read_tokenizer(folder).definition,
        validate(EmbeddingRecord, record, f"The embedding model {source}"),
        source_at(location, spec.architecture, [config_file, pooling_file, *files]),
    )


def _modules(folder: Path) -> tuple[Path, bool]:
    """Returns the pooling's config file, and whether the vector is then normalised."""
    if not (path := folder / "modules.json").is_file():
        raise InputError(
            f"{folder} has no modules.json, which says how tokens become one vector. Load it in "
            "sentence-transformers and save it, or take a model that was made for embeddings."
        )
    modules: Any = parse_json(read_text(path), str(path))
    if not isinstance(modules, list) or not all(isinstance(module, dict) for module in modules):
        raise InputError(f"{path} must hold a list of modules.")
    kinds = [str(module.get("type")).rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise InputError(
            f"{path} has the modules {', '.join(kinds)[:200]}. "
            "Only a Transformer, its Pooling and Normalize are supported."
        )
    if modules[0].get("path") or not re.fullmatch(r"\w+", name := str(modules[1].get("path"))):
        raise InputError(
            f"{path} must have its Transformer beside it, and its Pooling in a folder there."
        )
    return folder / name / "config.json", len(kinds) == 3


def _pooling(config: Config) -> Any:
    """Older files have a flag for each way."""
    flagged = [
        key.removeprefix("pooling_mode_")
        for key in config.unread()
        if key.startswith("pooling_mode_")
    ]
    ways = config.get("pooling_mode") or [_FLAGS.get(way, way) for way in flagged]
    return ways[0] if isinstance(ways, list) and len(ways) == 1 else ways
