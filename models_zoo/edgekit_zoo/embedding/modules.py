"""The files in which sentence-transformers says how a text becomes one vector."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit.errors import InputError
from edgekit.files.text import optional_json, parse_json, read_json_object, read_text
from edgekit_zoo.checkpoints.config import Config

_FAMILIES = "bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"
#: The first of these that holds anything has the settings of the Transformer module.
_SETTINGS_FILES = [f"sentence_{family}_config.json" for family in _FAMILIES]
_USAGE_FILE = "config_sentence_transformers.json"
MODULE_FILES = (
    "modules.json",
    "1_Pooling/config.json",
    "2_Normalize/config.json",
    _USAGE_FILE,
    *_SETTINGS_FILES,
)

_POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
#: Settings of the Transformer module that may only have their usual value.
_USUAL = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}
#: Arguments of ``from_pretrained`` that change no vector of a float32 model.
_HARMLESS = "dtype", "torch_dtype", "attn_implementation", "add_pooling_layer", "trust_remote_code"

#: E5's makers require these prefixes in their model cards, and in none of the files.
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}
_E5_FOLDER = re.compile(
    r"(/|--)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?(/snapshots/\w+)?$", re.I
)


@dataclass(frozen=True)
class Modules:
    pooling_file: Path
    #: The longest text in tokens, if the files have a limit.
    max_tokens: int | None
    lowers_case: bool
    #: The keys of an ``EmbeddingRecord`` that these files decide.
    record: dict[str, Any]


def read_modules(folder: Path) -> Modules:
    usage = Config(optional_json(folder / _USAGE_FILE), str(folder / _USAGE_FILE))
    if usage.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        usage.refuse("model_type", "gives no single vector for a text")
    if usage.get("truncate_dim"):
        usage.refuse("truncate_dim")
    pooling_file, *normalising = (path / "config.json" for path in _module_folders(folder))
    for path in normalising:
        _refuse_other_inputs(Config(optional_json(path), str(path)))
    pooling = Config(read_json_object(pooling_file), str(pooling_file))
    record = {
        "pooling": _pooling(pooling),
        "pools_prompt": pooling.flag("include_prompt", True),
        "normalises": bool(normalising),
        **_prompts(usage, folder),
    }
    settings = _transformer_settings(folder)
    max_tokens, lowers_case = _max_tokens(settings, folder), settings.flag("do_lower_case")
    _refuse_other_settings(settings)
    return Modules(pooling_file, max_tokens, lowers_case, record)


def _module_folders(folder: Path) -> list[Path]:
    """Returns the folder of the Pooling module, and that of Normalize if there is one."""
    if not (path := folder / "modules.json").is_file():
        raise InputError(
            f"{folder} has no modules.json, which says how tokens become one vector. Load it in "
            "sentence-transformers and save it, or take a model that was made for embeddings."
        )
    modules: Any = parse_json(read_text(path), str(path))
    if not isinstance(modules, list) or not all(isinstance(module, dict) for module in modules):
        raise InputError(f"{path} must hold a list of modules.")
    # A class from anywhere else is the checkpoint's own code, whatever its name.
    kinds = [re.sub(r"^sentence_transformers\..*\.", "", str(m.get("type"))) for m in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise InputError(
            f"{path} has the modules {', '.join(kinds)[:200]}. "
            "Only the Transformer, Pooling and Normalize of sentence-transformers are supported."
        )
    names = [str(module.get("path")) for module in modules[1:]]
    if modules[0].get("path") or not all(re.fullmatch(r"\w+", name) for name in names):
        raise InputError(
            f"{path} must have its Transformer beside it, and each other module in a folder there."
        )
    return [folder / name for name in names]


def _refuse_other_inputs(normalising: Config) -> None:
    for key in ("module_input_name", "module_output_name"):
        if normalising.get(key) not in (None, "sentence_embedding"):
            normalising.refuse(key)


def _pooling(config: Config) -> Any:
    """Returns the way to pool. Older files have a flag for each way."""
    flagged = [
        key.removeprefix("pooling_mode_")
        for key in config.unread()
        if key.startswith("pooling_mode_")
    ]
    ways = config.get("pooling_mode") or [_POOLING_FLAGS.get(way, way) for way in flagged] or "mean"
    return ways[0] if isinstance(ways, list) and len(ways) == 1 else ways


def _prompts(usage: Config, folder: Path) -> dict[str, Any]:
    prompts = {name: text or "" for name, text in usage.section("prompts").items()}
    if not any(prompts.values()) and _E5_FOLDER.search(folder.absolute().as_posix()):
        prompts |= _E5_PROMPTS
    if (default := usage.get("default_prompt_name")) not in (None, *prompts):
        usage.refuse("default_prompt_name", "is none of the prompts")
    return {"prompts": prompts, "default_prompt": default}


def _transformer_settings(folder: Path) -> Config:
    paths = (folder / name for name in _SETTINGS_FILES)
    found = (Config(values, str(path)) for path in paths if (values := optional_json(path)))
    return next(found, Config({}, str(folder)))


def _arguments(settings: Config, older: str, newer: str) -> Config:
    """Returns what the Transformer module gives to a ``from_pretrained``."""
    arguments = settings.inner(older if settings.get(older) is not None else newer)
    settings.ignore(newer)
    arguments.ignore(*_HARMLESS)
    return arguments


def _max_tokens(settings: Config, folder: Path) -> int | None:
    arguments = _arguments(settings, "tokenizer_args", "processor_kwargs")
    limits = arguments.optional_size("model_max_length"), settings.optional_size("max_seq_length")
    _refuse_unread(arguments)
    of_tokenizer = optional_json(folder / "tokenizer_config.json")
    stated = of_tokenizer.get("model_max_length", of_tokenizer.get("max_len"))
    return next((n for n in (*limits, stated) if type(n) is int and n > 0), None)


def _refuse_other_settings(settings: Config) -> None:
    for key, usual in _USUAL.items():
        if settings.get(key, usual) != usual:
            settings.refuse(key)
    _refuse_unread(_arguments(settings, "model_args", "model_kwargs"))
    _refuse_unread(_arguments(settings, "config_args", "config_kwargs"))
    settings.ignore("unpad_inputs", "backend")
    _refuse_unread(settings)


def _refuse_unread(config: Config) -> None:
    for key in config.unread(also_false=True):
        config.refuse(key)
