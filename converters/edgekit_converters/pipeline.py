"""A conversion from end to end."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgekit._bundle.manifest import Verification
from edgekit._errors import InputError
from edgekit._plugins import load_plugin
from edgekit_converters.describe import write_manifest
from edgekit_converters.gate import gate_error
from edgekit_converters.graphs.conversion import GraphConversion
from edgekit_converters.output import check_replaceable, workspace
from edgekit_converters.recipe import Recipe, read_recipe
from edgekit_converters.targets import Target
from edgekit_converters.text.conversion import TextConversion
from edgekit_zoo.graphs.readers import is_graph_source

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
    source: Any,
    *,
    output: StrPath | None = None,
    base: StrPath | None = None,
    recipe: StrPath | None = None,
    keep: bool = False,
    **options: Any,
) -> Conversion:
    """Make a verified bundle.

    Args:
        source: A zoo name, a Hugging Face id, ``timm/NAME``, a checkpoint folder, a LoRA adapter,
            an ``.onnx`` file, a file of weights or a ``torch.nn.Module``.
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
    _check_before_any_download(wanted, target, output)

    kind = GraphConversion if is_graph_source(source, wanted.arch) else TextConversion
    quant = kind.choose_quant(wanted, target)
    folder = Path(output or f"{_short_name(source)}-{target.name}-{quant}").expanduser()
    check_replaceable(folder)
    conversion = kind(source, None if base is None else os.fspath(base), wanted, quant, target)

    with workspace(folder) as work:
        draft = conversion.build(work)
        result = draft.verification
        if result.status == "failed" and not keep:
            raise gate_error(result, None)
        size_bytes = write_manifest(work.bundle, draft).size_bytes
        work.publish()

    if result.status == "failed":
        raise gate_error(result, folder)
    return Conversion(folder, target.name, quant, size_bytes, result)


def _check_before_any_download(recipe: Recipe, target: Target, output: StrPath | None) -> None:
    target.cell(None, recipe.quant)
    target.check_recipe(recipe)
    for path in (recipe.calibration, recipe.verify_data):
        if path is not None and not path.expanduser().exists():
            raise InputError(f"{path} does not exist.")
    if output:
        check_replaceable(Path(output).expanduser())


def _short_name(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        return type(source).__name__.lower()
    path = Path(os.path.abspath(source))  # noqa: PTH100 (keeps links)
    return (path.stem if path.is_file() else path.name).partition("@")[0].lower()
