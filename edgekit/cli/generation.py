"""What ``run`` and ``chat`` share: their options, and printing a reply as it comes."""

import signal
from threading import Event
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.command import PATH, Decorator, printable, together
from edgekit.cli.loading import loading_options

if TYPE_CHECKING:
    from edgekit.llm.prompts.prompter import Prompt
    from edgekit.llm.replies import Reply
    from edgekit.tasks.text import TextModel

#: Four times what a million tokens of prose take.
MAX_PROMPT_BYTES = 16 << 20

_OPTIONS: list[Decorator] = [
    click.option("--image", "images", type=PATH, multiple=True, help="A picture. May be repeated."),
    click.option("--tiles", type=int, help="Cut a picture's longer side into this many tiles."),
    click.option("--system", help="A system message to put before the conversation."),
    click.option(
        "--max-tokens", type=int, help="Stop after this many.  [default: fill the context]"
    ),
    click.option(
        "--temperature", default=0.0, help="Randomness. The default, 0, picks the likeliest."
    ),
    click.option("--top-k", type=int, help="Sample from the K likeliest tokens, or show K labels."),
    click.option("--top-p", default=1.0, help="Sample from the likeliest tokens that sum to P."),
    click.option("--min-p", default=0.0, help="Skip tokens under P times as likely as the best."),
    click.option("--repetition-penalty", default=1.0, help="Above 1 discourages repeats."),
    click.option("--seed", type=int, help="Makes sampling repeatable."),
    click.option("--stop", multiple=True, help="End the reply before this text. May be repeated."),
]


generation_options = together(*_OPTIONS, loading_options)


def opening_messages(system: str | None) -> list[dict[str, Any]]:
    return [] if system is None else [{"role": "system", "content": system}]


def answer(model: "TextModel", prompt: "Prompt", options: dict[str, Any], echo: bool) -> "Reply":
    """Generates one reply. Ctrl-C ends it with the finish reason ``cancelled``."""
    cancel = Event()
    stream = model.stream(prompt, cancel=cancel, **options)
    previous = signal.signal(signal.SIGINT, lambda number, frame: cancel.set())
    try:
        for piece in stream:
            if echo:
                click.echo(printable(piece), nl=False)
    finally:
        signal.signal(signal.SIGINT, previous)
    reply = stream.reply
    assert reply is not None
    if echo:
        click.echo()
        if len(reply.prompt_token_ids) + len(reply.token_ids) == model.context_length:
            click.echo(f"The context of {model.context_length} tokens is full.", err=True)
        if evicted := reply.evicted_tokens:
            click.echo(f"--kv-budget evicted {evicted:,} earlier tokens.", err=True)
    return reply
