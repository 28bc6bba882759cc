from pathlib import Path
from typing import Any

import click

from edgekit._cli.verb import Verb, keep_on_failure, print_json
from edgekit._errors import VerificationError

_PATH = click.Path(path_type=Path)


@click.command(cls=Verb)
@click.argument("source")
@click.option("-o", "--output", type=_PATH, help="Bundle folder.  [default: NAME-TARGET-QUANT]")
@click.option("--target", help="cpu, npu or qnn.  [default: cpu]")
@click.option("--soc", help="The chip for qnn: 8gen2, 8gen3 or 8elite.")
@click.option("--quant", help="w8, w8a8, w4, f16, f32, w8a16 or w4a16.  [default: the target's]")
@click.option("--calibration", type=_PATH, help="Text, or a folder of photos or arrays.")
@click.option("--context", type=int, help="Default context in tokens.  [default: up to 2048]")
@click.option("--chunk", type=int, help="Tokens in each step of prefill.")
@click.option("--base", help="The checkpoint under a LoRA adapter.")
@click.option("--tiles", type=int, help="Default tiles along a picture's longer side.")
@click.option("--arch", help="The architecture of bare weights: timm/NAME or torchvision/NAME.")
@click.option("--labels", help="Class names: a file, a folder of class folders, or a,b,c.")
@click.option("--preprocess", help="Such as 'imagenet size=224', or a .json or .yaml file.")
@click.option("--shape", help="Input shapes of an ONNX file, such as NAME=1,3,224,224.")
@click.option("--random-weights", is_flag=True, default=None, help="For latency studies.")
@click.option("--recipe", type=_PATH, help="A YAML file of options. Flags override it.")
@click.option("--verify-data", type=_PATH, help="The same, to verify on.")
@click.option("--max-kl", type=float, help="Highest KL from float that passes.")
@click.option("--min-agreement", type=float, help="Lowest top-1 agreement that passes, 0 to 1.")
@click.option("--max-error", type=float, help="Highest relative error of a graph's outputs.")
@click.option("--keep", is_flag=True, help="Write the bundle even if it fails verification.")
def convert(source: str, as_json: bool, **options: Any) -> None:
    """Make a verified bundle from a checkpoint.

    SOURCE is a zoo name, a Hugging Face id, timm/NAME, a checkpoint folder, a LoRA adapter,
    an .onnx file, or a file of weights with --arch.
    """
    from edgekit._bundle.folder import open_bundle
    from edgekit._cli.terminal import megabytes, print_table, progress_bars, verification_rows
    from edgekit_converters import pipeline

    try:
        with progress_bars():
            made = pipeline.convert(source, **options)
    except VerificationError as error:
        kept = error.bundle
        keep_on_failure(
            {
                "bundle": kept and str(kept),
                "size_bytes": kept and open_bundle(kept).size_bytes,
                "verification": error.verification.model_dump(mode="json"),
            }
        )
        raise
    if as_json:
        verification = made.verification.model_dump(mode="json")
        print_json({**vars(made), "bundle": str(made.bundle), "verification": verification})
        return
    summary = f"{made.bundle} ({made.target}, {made.quant}, {megabytes(made.size_bytes)})"
    print_table([("Bundle", summary), *verification_rows(made.verification)])
