"""A conversion from end to end."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgekit._bundle.folder import Runnable
from edgekit._bundle.manifest import Verification
from edgekit._plugins import load_plugin
from edgekit._text.chat_template import template_of
from edgekit_converters import describe, planning
from edgekit_converters.float_model import FloatModel
from edgekit_converters.output import check_replaceable, workspace
from edgekit_converters.recipe import read_recipe
from edgekit_converters.schemes import SCHEMES, Job
from edgekit_converters.scratch import Scratch
from edgekit_converters.targets import Target
from edgekit_converters.verification import gate_error, verify, with_worst_layers
from edgekit_zoo.checkpoint import open_checkpoint

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Conversion:
    """It can be passed to ``edgekit.load`` like a path."""

    bundle: Path
    target: str
    quant: str
    size_bytes: int
    verification: Verification

    def __fspath__(self) -> str:
        return str(self.bundle)


def convert(
    source: StrPath,
    *,
    output: StrPath | None = None,
    base: StrPath | None = None,
    recipe: StrPath | None = None,
    keep: bool = False,
    **options: Any,
) -> Conversion:
    """Make a verified bundle.

    Args:
        source: A zoo name, a Hugging Face id, a checkpoint folder or a LoRA adapter.
        output: The bundle's folder. The default is ``NAME-TARGET-QUANT``.
        base: The checkpoint under an adapter, if not the one that the adapter names.
        recipe: A YAML file of options.
        keep: Write the bundle even if it fails verification.
        options: Recipe keys, such as ``target`` and ``quant``. They override the file.

    Raises:
        VerificationError: The result is below the bar, with or without ``keep``.
    """
    wanted = read_recipe(None if recipe is None else Path(recipe), options)
    target: Target = load_plugin("target", wanted.target)
    cell = target.cell("text", wanted.quant)
    planning.check_recipe(wanted, cell.quant, target)
    name = Path(os.path.abspath(source)).name.partition("@")[0].lower()  # noqa: PTH100 (keeps links)
    folder = Path(output or f"{name}-{target.name}-{cell.quant}").expanduser()
    check_replaceable(folder)

    checkpoint = open_checkpoint(os.fspath(source), None if base is None else os.fspath(base))
    settings = planning.settle(wanted, cell.quant, target, checkpoint.spec)
    text = describe.describe_text(checkpoint, settings)
    texts = planning.read_texts(checkpoint, settings, template_of(text))

    with workspace(folder) as work:
        work.require_space(planning.least_bundle_bytes(checkpoint.spec, settings))
        original = FloatModel(checkpoint.spec, checkpoint.weights)
        model = replace(original, passes=planning.passes(checkpoint.spec, settings))
        job = Job(model, settings, texts.calibration, Scratch(work.scratch))
        scheme = SCHEMES[settings.quant](job)
        compiled = target.compile(job, scheme, work.bundle)

        runnable = Runnable(work.bundle, compiled.parts, compiled.plans, text)
        windows = texts.verification
        outputs = target.execute(runnable, [window[:-1] for window in windows], work.scratch)
        result, reference = verify(
            outputs, original, windows, settings, cell.method, compiled.scope
        )
        if result.status == "failed":
            result = with_worst_layers(result, model, scheme, windows[0], settings.context)
            if not keep:
                raise gate_error(result, None)

        made = describe.finish(work.bundle, checkpoint, settings, text, compiled, result, reference)
        size_bytes = made.size_bytes
        work.publish()

    if result.status == "failed":
        raise gate_error(result, folder)
    return Conversion(folder, target.name, cell.quant, size_bytes, result)
