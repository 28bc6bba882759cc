"""Text for calibration, verification and evaluation, cut into windows of token ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from edgekit.binding.chat import ChatTemplate
from edgekit.common.arrays import Array
from edgekit.errors import InputError
from edgekit.files.text import MAX_TEXT_BYTES, parse_json_lines, read_text
from edgekit_zoo.files.folders import data_files

BUILT_IN_CALIBRATION = Path(__file__).with_name("texts") / "calibration"
BUILT_IN_VERIFICATION = Path(__file__).with_name("texts") / "verification"

WINDOW_TOKENS = 512
MIN_TOKENS = 16
MIN_CALIBRATION_TOKENS = 256

_PROBE_WINDOWS, _PROBE_TOKENS = 4, 128
_SUFFIXES = (".txt", ".md", ".jsonl")
# Tokenizing takes hundreds of bytes for each token, so long texts go through in passages.
_PASSAGE_CHARACTERS = 1 << 20
_MOST_CHARACTERS_PER_TOKEN = 8
_CONTENTS_ALONE = r"{{ messages | map(attribute='content') | join('\n\n') }}"

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Calibration:
    windows: list[Array]
    #: ``[windows, tokens]`` for measuring sensitivity. The statistics never see these tokens.
    probe: Array


def read_corpus(path: Path, template: ChatTemplate | None) -> str:
    """Reads a text file, a JSON Lines file of ``text`` or ``messages``, or a folder of those."""
    path = path.expanduser()
    files = [path]
    if path.is_dir():
        files = data_files(path, _SUFFIXES)
        if sum(file.stat().st_size for file in files) > MAX_TEXT_BYTES:
            raise InputError(f"{path} holds more than the limit of {MAX_TEXT_BYTES >> 20} MiB.")
    text = "\n\n".join(_text_of(file, template) for file in files)
    if not text.strip():
        hint = f" Only {', '.join(_SUFFIXES)} files in a folder are read." if path.is_dir() else ""
        raise InputError(f"{path} has no text.{hint}")
    return text


def _text_of(file: Path, template: ChatTemplate | None) -> str:
    text = read_text(file)
    return parse_documents(text, str(file), template) if file.suffix.lower() == ".jsonl" else text


def parse_documents(content: str, name: str, template: ChatTemplate | None) -> str:
    documents = []
    for place, value in parse_json_lines(content, name):
        record = {k.lower(): v for k, v in value.items()} if isinstance(value, dict) else {}
        if isinstance(record.get("text"), str):
            documents.append(record["text"])
        elif isinstance(record.get("messages"), list):
            try:
                template = template or ChatTemplate(_CONTENTS_ALONE, {})
                documents.append(template.render(record["messages"], reply=False, checks=True))
            except InputError as error:
                raise InputError(f"{place}: {error}") from error
        else:
            raise InputError(f'{place} needs a "text" string or a "messages" list.')
    return "\n\n".join(documents)


def _spread(items: Sequence[_Item], count: int) -> list[_Item]:
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


class Encoder(Protocol):
    def encode(self, text: str) -> list[int]: ...

    def start_ids(self) -> list[int]:
        """Returns what goes before every text."""


@dataclass(frozen=True)
class Windows:
    """Cuts text into windows of ``size`` tokens. Each starts with BOS, if the model has one."""

    tokenizer: Encoder
    vocab_size: int
    size: int

    def leading(self, text: str, name: str, count: int | None) -> list[Array]:
        """Returns the first whole windows, as llama-perplexity takes them, or one shorter
        window.
        """
        wanted = None if count is None else count * self.size
        parts = [np.array(self.tokenizer.start_ids(), np.int64)]
        for start in range(0, len(text), _PASSAGE_CHARACTERS):
            parts.append(self._encode(text[start : start + _PASSAGE_CHARACTERS]))
            if wanted and sum(map(len, parts)) >= wanted:
                break
        ids = self._at_least(np.concatenate(parts)[:wanted], MIN_TOKENS, name)
        return self._cut(ids[: len(ids) // self.size * self.size or None], self.size)

    def sampled(self, text: str, name: str, count: int) -> list[Array]:
        """Returns at most ``count`` windows, from all over the text."""
        ids = self._at_least(self._sample(text, count), MIN_TOKENS, name)
        return _spread(self._cut(ids, self.size), count)

    def calibration(self, text: str, name: str, count: int) -> Calibration:
        ids = self._at_least(self._sample(text, count), MIN_CALIBRATION_TOKENS, name)
        length = min(_PROBE_TOKENS, self.size, len(ids) // (4 * _PROBE_WINDOWS))
        starts = _spread(range(0, len(ids) - length, length), _PROBE_WINDOWS)
        held_out = np.add.outer(starts, np.arange(length))
        windows = _spread(self._cut(np.delete(ids, held_out.ravel()), self.size), count)
        return Calibration(windows, np.stack(self._cut(ids[held_out.ravel()], length)))

    def _sample(self, text: str, count: int) -> Array:
        length = self.size * _MOST_CHARACTERS_PER_TOKEN
        starts = _spread(range(0, len(text), length), count + 2)
        return np.concatenate([self._encode(text[start : start + length]) for start in starts])

    def _encode(self, text: str) -> Array:
        ids = np.array(self.tokenizer.encode(text), np.int64)
        if len(ids) and ids.max() >= self.vocab_size:
            raise InputError(
                f"The tokenizer gives the id {ids.max()}, and the model has {self.vocab_size} "
                "tokens. They do not belong together."
            )
        return ids

    def _cut(self, ids: Array, size: int) -> list[Array]:
        windows = [ids[start : start + size].copy() for start in range(0, len(ids), size)]
        start_ids = self.tokenizer.start_ids()[:1]
        for window in windows:
            window[: len(start_ids)] = start_ids
        return [window for window in windows if len(window) > 1]

    @staticmethod
    def _at_least(ids: Array, least: int, name: str) -> Array:
        if len(ids) < least:
            raise InputError(f"{name} has {len(ids)} tokens, and at least {least} are needed.")
        return ids


def repeated_share(text: str, other: str, length: int = 80) -> float:
    """Returns the share of ``text`` that also stands in ``other``, judged by a sample of
    passages.
    """
    starts = _spread(range(0, max(len(text) - length, 1), length), 64)
    return sum(text[start : start + length] in other for start in starts) / len(starts)
