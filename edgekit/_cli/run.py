import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import edgekit
from edgekit._cli.generation import MAX_PROMPT_BYTES, answer, generation_options
from edgekit._cli.loading import load_with
from edgekit._cli.verb import INTERRUPTED, Verb, print_json
from edgekit._files import decode_text, read_at_most

_PATH = click.Path(path_type=Path)

_FOR_ALL = {"bundle", "prompt", "images", "threads", "allow_fallback", "as_json"}
_NOT_FOR_TEXT = {"inputs", "output"}
_FOR_TASK = {"classification": {"top_k"}, "segmentation": {"output"}, "tensors": _NOT_FOR_TEXT}


@click.command(cls=Verb)
@click.argument("bundle", type=_PATH)
@click.argument("prompt", required=False)
@click.option("--raw", is_flag=True, help="Continue PROMPT as plain text, with no chat template.")
@click.option("--input", "inputs", multiple=True, help="Arrays: FILE.npz or NAME=FILE.npy.")
@click.option("-o", "--output", type=_PATH, help="The folder for masks, or an .npz for arrays.")
@generation_options
def run(
    bundle: Path,
    prompt: str | None,
    inputs: tuple[str, ...],
    output: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Print one answer, label pictures, or run arrays through a model.

    PROMPT is a user message. Without it, the message is read from standard input.
    """
    from edgekit._load import open_to_run

    opened = open_to_run(bundle, options["allow_fallback"])
    task = opened.manifest.task
    _refuse_idle_options(task)
    if task == "text":
        message = _piped_prompt() if prompt is None else prompt
        if not message:
            raise edgekit.InputError("Give a PROMPT, or pipe one in.")
        _answer(load_with(opened, options), message, as_json, **options)
        return
    model = load_with(opened, options)
    from edgekit._cli import predictions

    images = list(options["images"])
    if prompt is not None:
        if not Path(prompt).is_file():
            raise edgekit.InputError(f"This model is for {task}, and takes no PROMPT.")
        images.insert(0, Path(prompt))
    if task == "tensors":
        predictions.print_arrays(model, images, inputs, output, as_json)
    else:
        predictions.print_predictions(model, images, options["top_k"], output, as_json)


def _refuse_idle_options(task: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        name = str(option.name)
        used = name not in _NOT_FOR_TEXT if task == "text" else name in _FOR_ALL | _FOR_TASK[task]
        given = context.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if given and not used and name != "debug":
            raise edgekit.InputError(f"{option.opts[-1]} has no meaning for a model of {task}.")


def _piped_prompt() -> str:
    if sys.stdin.isatty():
        return ""
    data = read_at_most(sys.stdin.buffer, MAX_PROMPT_BYTES, "The prompt on standard input")
    return decode_text(data, "Standard input").removesuffix("\n")


def _answer(
    model: "edgekit.TextModel",
    prompt: str,
    as_json: bool,
    system: str | None,
    **options: Any,
) -> None:
    if system is not None and options["raw"]:
        raise edgekit.InputError("--system needs the chat template, which --raw turns off.")
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": system},
        {"role": "user", "content": prompt},
    ]
    reply = answer(model, prompt if system is None else messages, options, echo=not as_json)
    if as_json:
        print_json(asdict(reply))
    if reply.finish_reason == "cancelled":
        sys.exit(INTERRUPTED)
