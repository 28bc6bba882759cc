from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.command import Command, keep_on_failure, print_json
from edgekit.errors import EdgekitError, VerificationError

if TYPE_CHECKING:
    from edgekit_converters.pipeline.conversion import Conversion

_PATH = click.Path(path_type=Path)


@click.command(cls=Command)
@click.argument("source")
@click.option("-o", "--output", type=_PATH, help="Bundle folder.  [default: NAME-TARGET-QUANT]")
@click.option("--target", multiple=True, help="One or more of `edgekit targets`.  [default: cpu]")
@click.option("--soc", help="The chip: 8gen3 and so on for qnn, u55-128 and so on for ethos-u.")
@click.option("--delegate", help="For executorch: xnnpack, vulkan or coreml.")
@click.option("--quant", help="w8, w8a8, w4, f16, f32, w8a16 or w4a16.  [default: the target's]")
@click.option("--calibration", type=_PATH, help="Text, or a folder of photos or arrays.")
@click.option("--context", type=int, help="Default context in tokens.  [default: up to 2048]")
@click.option("--chunk", type=int, help="Tokens in each step of prefill.")
@click.option("--kv-cache", help="float, or int8 for a quarter of the memory.  [default: float]")
@click.option("--base", help="The checkpoint under a LoRA adapter.")
@click.option("--tiles", type=int, help="Default tiles along a picture's longer side.")
@click.option("--arch", help="The architecture of bare weights: timm/NAME or torchvision/NAME.")
@click.option("--labels", help="Class names: a file, a folder of class folders, or a,b,c.")
@click.option("--preprocess", help="Such as 'imagenet size=224', or a .json or .yaml file.")
@click.option("--shape", help="Input shapes, such as NAME=1,3,224,224.")
@click.option(
    "--task",
    help="classification, segmentation or tensors.  [default: the one that the outputs fit]",
)
@click.option("--scores", help="What turns outputs into scores: softmax, sigmoid or given.")
@click.option("--class-axis", type=int, help="Where a segmenter's output has its classes: 1 or 3.")
@click.option("--random-weights", is_flag=True, default=None, help="For latency studies.")
@click.option("--recipe", type=_PATH, help="A YAML file of options. Flags override it.")
@click.option(
    "--verify-data", type=_PATH, help="Text or photos to verify on, apart from --calibration."
)
@click.option("--max-kl", type=float, help="Highest KL from float that passes.")
@click.option("--min-agreement", type=float, help="Lowest top-1 agreement that passes, 0 to 1.")
@click.option("--max-error", type=float, help="Highest relative error of a graph's outputs.")
@click.option("--keep", is_flag=True, help="Write the bundle even if it fails verification.")
@click.option("--no-cache", is_flag=True, help="Neither use nor keep shared work.")
def convert(
    source: str,
    output: Path | None,
    base: str | None,
    recipe: Path | None,
    keep: bool,
    no_cache: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Make a verified bundle from a checkpoint.

    SOURCE is a zoo name, a Hugging Face id, timm/NAME, a checkpoint folder, a LoRA adapter,
    an .onnx file, or a file of weights with --arch.
    """
    from edgekit.cli.terminal import megabytes, print_table, progress_bars, verification_rows
    from edgekit_converters.pipeline.conversion import convert_each
    from edgekit_converters.recipe import read_recipe

    wanted = read_recipe(recipe, options | {"target": options["target"] or None})
    with progress_bars():
        outcomes = convert_each(source, wanted, output, base, keep=keep, cache=not no_cache)
    described = [_described(name, outcome) for name, outcome in outcomes.items()]
    result = described[0] if len(outcomes) == 1 else {"bundles": described}
    failures = {name: o for name, o in outcomes.items() if isinstance(o, EdgekitError)}
    if not as_json and len(failures) < len(outcomes):
        rows: list[tuple[str, str]] = []
        for made in (o for o in outcomes.values() if not isinstance(o, EdgekitError)):
            summary = f"{made.bundle} ({made.target}, {made.quant}, {megabytes(made.size_bytes)})"
            rows += [("", ""), ("Bundle", summary), *verification_rows(made.verification)]
        print_table(rows[1:])
    if failures:
        keep_on_failure(result)
        first = next(iter(failures.values()))
        if len(outcomes) == 1:
            raise first
        error = EdgekitError("\n".join(f"{name}: {why}" for name, why in failures.items()))
        error.exit_code = first.exit_code
        raise error from first
    if as_json:
        print_json(result)


def _described(target: str, outcome: "Conversion | EdgekitError") -> dict[str, Any]:
    from edgekit.bundle.folder import open_bundle

    if not isinstance(outcome, EdgekitError):
        verification = outcome.verification.model_dump(mode="json")
        return {**vars(outcome), "bundle": str(outcome.bundle), "verification": verification}
    described: dict[str, Any] = {"target": target, "error": str(outcome)}
    if isinstance(outcome, VerificationError):
        kept = outcome.bundle
        described["bundle"] = kept and str(kept)
        described["size_bytes"] = kept and open_bundle(kept).size_bytes
        described["verification"] = outcome.verification.model_dump(mode="json")
    return described
