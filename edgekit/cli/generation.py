"""What ``run`` and ``chat`` share: their options, and printing a reply as it comes."""

import json
import signal
from contextlib import suppress
from threading import Event
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.command import PATH, Decorator, printable, together
from edgekit.cli.loading import loading_options

if TYPE_CHECKING:
    from edgekit.llm.arguments import Prompt
    from edgekit.llm.replies import Reply
    from edgekit.tasks.text import TextModel

#: Four times what a million tokens of prose take.
MAX_PROMPT_BYTES = 16 << 20


def _variable(pair: str) -> tuple[str, object]:
    """A value is text, unless it spells a number, true, false or null, or is in double quotes."""
    name, equals, value = pair.partition("=")
    if not equals:
        raise click.BadParameter(f"{pair!r} is not NAME=VALUE.")
    is_word = value.strip().lower() in ("true", "false", "null")
    with suppress(ValueError):
        if not value.lstrip().startswith(("[", "{")):
            return name.strip(), json.loads(value.lower() if is_word else value)
    return name.strip(), value


_OPTIONS: list[Decorator] = [
    click.option("--image", "images", type=PATH, multiple=True, help="A picture. May be repeated."),
    click.option("--tiles", type=int, help="Cut a picture's longer side into this many tiles."),
    click.option("--system", help="A system message to put before the conversation."),
    click.option(
        "--max-tokens", type=int, help="Stop after this many.  [default: fill the context]"
    ),
    click.option(
        "--temperature",
        type=float,
        help="Randomness. 0 is greedy.  [default: the bundle's sampling]",
    ),
    click.option("--top-k", type=int, help="Sample from the K likeliest tokens, or show K labels."),
    click.option("--top-p", type=float, help="Sample from the likeliest tokens that sum to P."),
    click.option("--min-p", type=float, help="Skip tokens under P times as likely as the best."),
    click.option("--repetition-penalty", type=float, help="Above 1 discourages repeats."),
    click.option("--presence-penalty", type=float, help="Lowers each token that the reply has."),
    click.option("--frequency-penalty", type=float, help="Lowers it for each time that it came."),
    click.option(
        "--var",
        "template_variables",
        multiple=True,
        metavar="NAME=VALUE",
        callback=lambda context, option, pairs: dict(map(_variable, pairs)),
        help="A variable of the chat template, such as enable_thinking=false. May be repeated.",
    ),
    click.option("--seed", type=int, help="Makes sampling repeatable."),
    click.option("--stop", multiple=True, help="End the reply before this text. May be repeated."),
]


generation_options = together(*_OPTIONS, loading_options)


def opening_messages(system: str | None) -> list[dict[str, Any]]:
    return [] if system is None else [{"role": "system", "content": system}]


def answer(model: "TextModel", prompt: "Prompt", options: dict[str, Any], echo: bool) -> "Reply":
    """Generates one reply. Ctrl-C ends it with the finish reason ``cancelled``.

    With ``echo``, the answer goes to standard output, and reasoning to standard error.
    """
    cancel, is_thinking = Event(), False

    def think(piece: str) -> None:
        nonlocal is_thinking
        is_thinking = True
        click.secho(printable(piece), nl=False, err=True, dim=True)

    stream = model.stream(prompt, cancel=cancel, on_reasoning=think if echo else None, **options)
    previous = signal.signal(signal.SIGINT, lambda number, frame: cancel.set())
    try:
        for piece in stream:
            if is_thinking:
                is_thinking = False
                click.echo("\n", err=True)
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
