import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import edgekit
from edgekit._cli.generation import answer, generation_options
from edgekit._cli.verb import INTERRUPTED, Verb, print_json
from edgekit._files import decode_text


@click.command(cls=Verb)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.argument("prompt", required=False)
@click.option("--raw", is_flag=True, help="Continue PROMPT as plain text, with no chat template.")
@generation_options
def run(
    bundle: Path,
    prompt: str | None,
    system: str | None,
    context: int | None,
    threads: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Print one answer.

    PROMPT is a user message. Without it, the message is read from standard input.
    """
    if prompt is None and not sys.stdin.isatty():
        prompt = decode_text(sys.stdin.buffer.read(), "Standard input").removesuffix("\n")
    if not prompt:
        raise edgekit.InputError("Give a PROMPT, or pipe one in.")
    if system is not None and options["raw"]:
        raise edgekit.InputError("--system needs the chat template, which --raw turns off.")
    model = edgekit.load(bundle, threads=threads, context=context)
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": system},
        {"role": "user", "content": prompt},
    ]
    reply = answer(model, prompt if system is None else messages, options, echo=not as_json)
    if as_json:
        print_json(asdict(reply))
    if reply.finish_reason == "cancelled":
        sys.exit(INTERRUPTED)
