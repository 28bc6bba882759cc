from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.command import Command, fallback_option, print_json, threads_option
from edgekit.errors import InputError

if TYPE_CHECKING:
    from edgekit.bundle.folder import Bundle
    from edgekit_converters.evaluation.answers import AnswerForm

_FIGURES = {
    "perplexity": ("Perplexity", ".3f"),
    "float_perplexity": ("Float perplexity", ".3f"),
    "accuracy": ("Accuracy", ".1%"),
    "float_accuracy": ("Float accuracy", ".1%"),
    "mean_iou": ("Mean IoU", ".1%"),
    "float_mean_iou": ("Float mean IoU", ".1%"),
    "kl": ("KL from float", ".3g"),
    "top1_agreement": ("Top-1 agreement", ".1%"),
    "relative_error": ("Relative error", ".2%"),
}
_ONLY_FOR_TEXT = ("base", "windows", "window_tokens")


@click.command("eval", cls=Command)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option(
    "--data",
    required=True,
    type=click.Path(path_type=Path),
    help="Text, questions, or photos with class folders or a labels.csv.",
)
@click.option(
    "--task", type=click.Choice(["choice"]), help="The data is multiple-choice questions."
)
@click.option(
    "--predictions", type=click.Path(dir_okay=False, path_type=Path), help="A CSV of each choice."
)
@click.option(
    "--answers",
    type=click.Choice(["letter", "text", "from-0", "from-1"]),
    help="How the questions give their answers.  [default: the one way that fits]",
)
@click.option("--source", help="The float checkpoint.  [default: the recorded one, if at hand]")
@click.option("--base", help="The checkpoint under a LoRA adapter.")
@click.option("--windows", type=click.IntRange(1), help="Score only the first N.  [default: all]")
@click.option("--window-tokens", type=click.IntRange(4), help="Window length.  [default: 512]")
@threads_option
@fallback_option
def evaluate(
    bundle: Path,
    data: Path,
    task: str | None,
    predictions: Path | None,
    answers: "AnswerForm | None",
    allow_fallback: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure perplexity or accuracy, and distance from the float source."""
    from edgekit.cli.terminal import print_table, progress_bars
    from edgekit.loading import open_to_run
    from edgekit_converters.evaluation import graphs, text

    opened = open_to_run(bundle, allow_fallback)
    if task:
        threads = options.pop("threads")
        for key in (key for key, value in options.items() if value):
            raise InputError(f"--{key.replace('_', '-')} has no meaning for --task choice.")
        _choose(opened, data, answers, predictions, threads, as_json)
        return
    if predictions or answers:
        raise InputError(f"{'--answers' if answers else '--predictions'} needs --task choice.")
    with progress_bars():
        if opened.manifest.text:
            result = text.evaluate(opened, data, **options)
            scored = "{tokens:,} tokens in {windows} windows of {window_tokens}"
        else:
            for key in _ONLY_FOR_TEXT:
                if options.pop(key):
                    raise InputError(f"--{key.replace('_', '-')} is for language models.")
            result, scored = graphs.evaluate(opened, data, **options), "{samples:,} samples"
    if as_json:
        print_json(result)
        return
    reasons = {k: why for k, why in result["unmeasured"].items() if "no such figure" not in why}
    rows = [
        (title, "n/a" if key in reasons else format(result[key], style))
        for key, (title, style) in _FIGURES.items()
        if key in reasons or result.get(key) is not None
    ]
    whys = (("Why n/a", reason) for reason in dict.fromkeys(reasons.values()))
    print_table([("Scored", scored.format(**result)), *rows, *whys])


def _choose(
    bundle: "Bundle",
    data: Path,
    answers: "AnswerForm | None",
    predictions: Path | None,
    threads: int | None,
    as_json: bool,
) -> None:
    from edgekit.cli.terminal import print_table, progress_bars
    from edgekit.files.writing import check_writable
    from edgekit_converters.evaluation import choices
    from edgekit_converters.evaluation.questions import read_questions

    questions = read_questions(data, answers)
    if questions[0].answer is None and not predictions:
        raise InputError(f"{data} has no answers. --predictions FILE saves the model's choices.")
    if predictions:
        check_writable(predictions, choices.PREDICTIONS)
    with progress_bars():
        picks = choices.answer(bundle, questions, threads)
    if predictions:
        choices.write_predictions(predictions, questions, picks)
    result = choices.summarize(questions, picks)
    if as_json:
        print_json(result)
        return
    rows = [("Questions", f"{len(questions):,}; chance is {result['chance']:.1%}")]
    for key, title in (("accuracy", "By letter"), ("order_free_accuracy", "Order-free")):
        if result[key] is not None:
            low, high = result[f"{key}_interval"]
            rows.append((title, f"{result[key]:.1%} (95% interval {low:.1%} to {high:.1%})"))
    print_table([*rows, *([("Predictions", str(predictions))] if predictions else [])])
