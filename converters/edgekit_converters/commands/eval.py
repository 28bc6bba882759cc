from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.command import (
    PATH,
    Command,
    bundle_argument,
    fallback_option,
    print_json,
    threads_option,
)
from edgekit.cli.terminal import print_table, progress_bars
from edgekit.errors import InputError

if TYPE_CHECKING:
    from edgekit.bundle.folder import Bundle
    from edgekit_converters.evaluation.answers import AnswerForm

_FIGURES = {
    "cosine": ("Cosine to float", ".5f"),
    "neighbour_order": ("Order of neighbours", ".1%"),
    "perplexity": ("Perplexity", ".3f"),
    "float_perplexity": ("Float perplexity", ".3f"),
    "accuracy": ("Accuracy", ".1%"),
    "float_accuracy": ("Float accuracy", ".1%"),
    "mean_iou": ("Mean IoU", ".1%"),
    "float_mean_iou": ("Float mean IoU", ".1%"),
    "map": ("mAP", ".1%"),
    "float_map": ("Float mAP", ".1%"),
    "map_50": ("mAP at IoU 0.5", ".1%"),
    "float_map_50": ("Float mAP at IoU 0.5", ".1%"),
    "psnr_db": ("PSNR, dB", ".2f"),
    "float_psnr_db": ("Float PSNR, dB", ".2f"),
    "bicubic_psnr_db": ("Bicubic PSNR, dB", ".2f"),
    "psnr_to_float_db": ("PSNR to float, dB", ".1f"),
    "confident_boxes": ("Confident boxes", ","),
    "boxes_found": ("Boxes found", ".1%"),
    "boxes_confirmed": ("Boxes confirmed", ".1%"),
    "kl": ("KL from float", ".3g"),
    "top1_agreement": ("Top-1 agreement", ".1%"),
    "relative_error": ("Relative error", ".2%"),
}
_ONLY_FOR_TEXT = ("base", "windows", "window_tokens")
_ANSWERS = "How the file gives its answers: as letters, as the option's text, or as positions."


@click.command("eval", cls=Command)
@bundle_argument
@click.option("--data", required=True, type=PATH, help="Text, questions, or labelled photos.")
@click.option("--task", type=click.Choice(["choice"]), help="Score multiple-choice questions.")
@click.option("--predictions", type=PATH, help="Save the choice for each question in this CSV.")
@click.option("--answers", type=click.Choice(["letter", "text", "from-0", "from-1"]), help=_ANSWERS)
@click.option("--source", help="The float model to compare with.  [default: the recorded one]")
@click.option("--base", help="The checkpoint that a LoRA adapter was trained on.")
@click.option("--windows", type=click.IntRange(1), help="Score only the text's first N windows.")
@click.option("--window-tokens", type=click.IntRange(4), help="Tokens per window.  [default: 512]")
@threads_option
@fallback_option
def evaluate(bundle: Path, data: Path, task: str | None, as_json: bool, **options: Any) -> None:
    """Measure perplexity, accuracy, mAP or PSNR, and distance from the float source.

    Photos are labelled by class folders, a labels.csv or a COCO file. KL is the KL divergence of
    the bundle's probabilities from the float model's: 0 is equal, and 0.01 is hard to notice.

    A loose .gguf, .tflite, .litertlm, .pte or .onnx file needs --source for its KL.
    """
    from edgekit.bundle.folder import Bundle
    from edgekit.loading import open_to_run
    from edgekit.loose.files import is_loose, read_loose
    from edgekit_converters.evaluation import embeddings, graphs, loose_graphs, loose_text, text

    allow_fallback = options.pop("allow_fallback")
    opened = read_loose(bundle) if is_loose(bundle) else open_to_run(bundle, allow_fallback)
    predictions, answers = options.pop("predictions"), options.pop("answers")
    if task:
        if not isinstance(opened, Bundle):
            raise InputError("--task choice needs a bundle, which has a chat template.")
        threads = options.pop("threads")
        for key in (key for key, value in options.items() if value):
            raise InputError(f"--{key.replace('_', '-')} has no meaning for --task choice.")
        _choose(opened, data, answers, predictions, threads, as_json)
        return
    if predictions or answers:
        raise InputError(f"{'--answers' if answers else '--predictions'} needs --task choice.")
    with progress_bars():
        if isinstance(opened, Bundle):
            is_text = opened.manifest.text is not None
            other = embeddings.evaluate if opened.manifest.embedding else graphs.evaluate
            score = partial(text.evaluate if is_text else other, opened)
        else:
            is_text = opened.is_text
            score = partial(loose_text.evaluate if is_text else loose_graphs.evaluate, opened)
        if is_text:
            result = score(data, **options)
            scored = "{tokens:,} tokens in {windows} windows of {window_tokens}"
        else:
            for key in _ONLY_FOR_TEXT:
                if options.pop(key):
                    raise InputError(f"--{key.replace('_', '-')} is for language models.")
            result, scored = score(data, **options), "{samples:,} samples"
    if as_json:
        print_json(result)
        return
    reasons = {k: why for k, why in result["unmeasured"].items() if "no such figure" not in why}
    rows = [
        (title, "n/a" if key in reasons else format(result[key], style))
        for key, (title, style) in _FIGURES.items()
        if key in reasons or result.get(key) is not None
    ]
    whys = (("Not measured", reason) for reason in dict.fromkeys(reasons.values()))
    print_table([("Scored", scored.format(**result)), *rows, *whys])


def _choose(
    bundle: "Bundle",
    data: Path,
    answers: "AnswerForm | None",
    predictions: Path | None,
    threads: int | None,
    as_json: bool,
) -> None:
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
    for key, title in (
        ("accuracy", "Accuracy by letter"),
        ("order_free_accuracy", "Accuracy by text (order-free)"),
    ):
        if result[key] is not None:
            low, high = result[f"{key}_interval"]
            rows.append((title, f"{result[key]:.1%} (95% interval {low:.1%} to {high:.1%})"))
    print_table([*rows, *([("Predictions", str(predictions))] if predictions else [])])
