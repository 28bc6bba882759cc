"""A conversion from end to end."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgekit._bundle.folder import Bundle, Runnable
from edgekit._bundle.manifest import MANIFEST_NAME, Manifest, Verification
from edgekit._errors import VerificationError
from edgekit._load import open_decoder
from edgekit._plugins import load_plugin
from edgekit._text.chat_template import ChatTemplate
from edgekit_converters import describe, planning
from edgekit_converters.float_model import FloatModel
from edgekit_converters.output import check_replaceable, workspace
from edgekit_converters.recipe import read_recipe
from edgekit_converters.schemes import SCHEMES, Job
from edgekit_converters.scratch import Scratch
from edgekit_converters.targets import Target
from edgekit_converters.verification import explain_failure, verify, worst_layers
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
    planning.check_recipe(wanted, cell.quant)
    name = Path(os.path.abspath(source)).name.partition("@")[0].lower()  # noqa: PTH100 (keeps links)
    folder = Path(output or f"{name}-{target.name}-{cell.quant}").expanduser()
    check_replaceable(folder)

    checkpoint = open_checkpoint(os.fspath(source), None if base is None else os.fspath(base))
    spec, files = checkpoint.spec, checkpoint.tokenizer_files
    settings = planning.settle(wanted, cell.quant, target, spec)
    template = (
        ChatTemplate(files.chat_template, files.special_tokens) if files.chat_template else None
    )
    texts = planning.read_texts(checkpoint, settings, template)

    with workspace(folder) as work:
        work.require_space(planning.least_bundle_bytes(spec, settings))
        original = FloatModel(spec, checkpoint.weights)
        model = replace(original, passes=planning.passes(spec, settings))
        job = Job(model, settings, texts.calibration, Scratch(work.scratch))
        scheme = SCHEMES[settings.quant](job)
        compiled = target.compile(model, scheme, settings, work.bundle)
        (work.bundle / describe.TOKENIZER_FILE).write_text(files.definition, encoding="utf-8")

        text = describe.describe_text(checkpoint, settings, template)
        decoder = open_decoder(Runnable(work.bundle, compiled.parts, compiled.plans, text))
        checked = verify(decoder, original, texts.verification, settings, cell.method)
        del decoder
        result = checked.verification
        if result.status == "failed":
            blamed = worst_layers(model, scheme, texts.verification[0], settings.context)
            result = result.model_copy(update={"worst_layers": blamed})
            if not keep:
                advice = "Use more bits, or move the bar (--max-kl, --min-agreement), or --keep it."
                raise VerificationError(f"{explain_failure(result)} {advice}", result, None)

        manifest = Manifest(
            requires=["text", *compiled.requires],
            task="text",
            target=target.name,
            quant=settings.quant,
            files=describe.list_files(work.bundle),
            parts=compiled.parts,
            plans=compiled.plans,
            text=text,
            source=checkpoint.source,
            recipe=settings.as_recipe(),
            layers=compiled.layers,
            verification=result,
            reference=checked.reference,
            tools=describe.tool_versions(),
        )
        (work.bundle / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1), "utf-8")
        work.publish()

    if result.status == "failed":
        raise VerificationError(
            f"{explain_failure(result)} It was kept in {folder}.", result, folder
        )
    return Conversion(folder, target.name, cell.quant, Bundle(folder, manifest).size_bytes, result)
