import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgekit.cli.command import (
    Command,
    bundle_argument,
    in_command_words,
    keep_on_failure,
    print_json,
    say,
)
from edgekit.cli.generation import MAX_PROMPT_BYTES, answer, generation_options, opening_messages
from edgekit.cli.loading import load_with
from edgekit.errors import InputError


@click.command(cls=Command)
@bundle_argument
@generation_options
def chat(
    bundle: Path, images: tuple[Path, ...], system: str | None, as_json: bool, **options: Any
) -> None:
    """Chat with a language model in the terminal.

    Each line is a message. /reset starts over, and /exit or Ctrl-D leaves. Ctrl-C stops a reply.
    /image FILE adds a picture to the next message.
    """
    from edgekit.loading import open_to_run

    opened = open_to_run(bundle, options["allow_fallback"])
    sees = opened.decoder.text.tiling is not None
    if images and not sees:
        raise InputError("This model takes no pictures.")
    model = load_with(opened, options)
    pictures = list(map(str, images))
    opening = opening_messages(system)
    messages, replies = list(opening), []
    for line in _lines(prompt="" if as_json else "> "):
        if line == "/exit":
            break
        if line == "/reset":
            messages, pictures = list(opening), []
            continue
        if sees and line.startswith("/image "):
            pictures.append(line.removeprefix("/image").strip(" '\""))
            continue
        parts = [*({"type": "image", "image": p} for p in pictures), {"type": "text", "text": line}]
        asked = [*messages, {"role": "user", "content": parts if pictures else line}]
        pictures = []
        try:
            reply = answer(model, asked, options, echo=not as_json)
        except InputError as error:
            if not sys.stdin.isatty():
                raise
            say(f"{in_command_words(str(error))} /reset starts over.")
            continue
        messages = [*asked, {"role": "assistant", "content": reply.text}]
        replies.append(asdict(reply))
        keep_on_failure({"messages": messages, "replies": replies})
    if as_json:
        print_json({"messages": messages, "replies": replies})


def _lines(prompt: str) -> Iterator[str]:
    lines = _typed_lines(prompt) if sys.stdin.isatty() else _piped_lines()
    return filter(None, (line.removeprefix("\ufeff").strip() for line in lines))


def _typed_lines(prompt: str) -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives input() editing and history)
    with suppress(EOFError):
        while True:
            yield input(prompt)


def _piped_lines() -> Iterator[str]:
    while line := sys.stdin.readline(MAX_PROMPT_BYTES + 1):
        if len(line) > MAX_PROMPT_BYTES:
            raise InputError(f"A line is over the limit of {MAX_PROMPT_BYTES >> 20} MiB.")
        yield line
