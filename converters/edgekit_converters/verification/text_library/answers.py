"""What the libraries make of a checkpoint's folder. None of edgekit's readers may be used here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import TemplateError

from edgekit.common.arrays import Array
from edgekit_converters.verification.text_library.inputs import CONVERSATIONS
from edgekit_zoo.checkpoints.source_libraries import SAFELY

#: The time must not move between edgekit's rendering and the library's.
_STOPPED_CLOCK = "{% macro strftime_now(pattern) %}{{ pattern }}{% endmacro %}\n"


@dataclass(frozen=True)
class TokenQuestions:
    folder: Path
    #: The folder of ``config.json``, which is the base's if the tokenizer is an adapter's.
    model_folder: Path
    texts: Sequence[str]
    #: Keys of ``CONVERSATIONS``.
    conversations: Sequence[str] = ()
    generation_file: Path | None = None
    #: Messages with a picture, for the processor.
    pictured: list[dict[str, Any]] | None = None
    keeps_trained_splitting: bool = False


@dataclass
class TokenAnswers:
    #: For each text, its ids and what they decode to.
    texts: list[tuple[list[int], str]]
    #: The added tokens that have no role. A class may invent the others.
    added: dict[str, int]
    stop_ids: list[int] = field(default_factory=list)
    conversations: dict[str, list[int]] = field(default_factory=dict)
    #: The ids of the messages with a picture, and the pixels of its tiles.
    pictured: tuple[list[int], Array] | None = None


def of_transformers(asked: TokenQuestions) -> TokenAnswers:
    tokenizer = _tokenizer(asked)
    plainly = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    with_role = set(map(str, tokenizer.special_tokens_map.values()))
    answers = TokenAnswers(
        [(ids, tokenizer.decode(ids, **plainly)) for ids in map(tokenizer.encode, asked.texts)],
        {s: number for s, number in tokenizer.get_added_vocab().items() if s not in with_role},
    )
    if asked.generation_file:
        answers.stop_ids = _stop_ids(asked.generation_file)
    for name in asked.conversations if tokenizer.chat_template else ():
        messages, tools = CONVERSATIONS[name]
        template = _STOPPED_CLOCK + tokenizer.get_chat_template(tools=tools)
        options = {"tools": tools, "add_generation_prompt": True, "chat_template": template}
        with suppress(TemplateError, TypeError):  # There is then nothing to compare for this one.
            prompt = tokenizer.apply_chat_template(messages, **options)
            answers.conversations[name] = prompt.input_ids
    if asked.pictured:
        with suppress(ImportError):  # A processor needs packages that transformers does not bring.
            answers.pictured = _pictured(asked.model_folder, asked.pictured)
    return answers


def _tokenizer(asked: TokenQuestions) -> Any:
    import tokenizers
    import transformers

    config = None
    if asked.model_folder != asked.folder:
        config = transformers.AutoConfig.from_pretrained(asked.model_folder, **SAFELY)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        asked.folder, config=config, mistral_format=False, **SAFELY
    )
    if asked.keeps_trained_splitting:
        stored = tokenizers.Tokenizer.from_file(str(asked.folder / "tokenizer.json"))
        tokenizer.backend_tokenizer.pre_tokenizer = stored.pre_tokenizer
    return tokenizer


def _stop_ids(path: Path) -> list[int]:
    import transformers

    config = transformers.GenerationConfig.from_pretrained(
        path.parent, config_file_name=path.name, local_files_only=True
    )
    return [] if config.eos_token_id is None else np.ravel(config.eos_token_id).tolist()


def _pictured(folder: Path, messages: list[dict[str, Any]]) -> tuple[list[int], Array]:
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(folder, **SAFELY)
    # The other back end has its own filters. A video processor has only that one.
    pictures = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **SAFELY)
    processor.image_processor = pictures
    made = processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True
    )
    return np.ravel(made["input_ids"]).tolist(), np.asarray(made["pixel_values"][0])


def of_sentence_transformers(
    folder: Path, texts: Sequence[str], most_tokens: int
) -> dict[str | None, Array]:
    """Returns the texts' vectors with each prompt by its name, and with no name."""
    from sentence_transformers import SentenceTransformer

    # A config may name kernels that would be fetched and run.
    weights = {"dtype": "float32", "use_safetensors": True, "attn_implementation": "eager"}
    model = SentenceTransformer(str(folder), device="cpu", model_kwargs=weights, **SAFELY)
    # Past the table of positions, the library fails.
    model.max_seq_length = min(model.max_seq_length or most_tokens, most_tokens)
    names = [None, *(name for name, prompt in model.prompts.items() if prompt)]
    return {name: model.encode(list(texts), prompt_name=name, batch_size=1) for name in names[:4]}
