"""What targets share when their toolchain takes a whole decoder and their runtime keeps state."""

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Part, Port, StockRunner
from edgekit_converters.models.formats import MatrixScheme
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.schemes.decoder import DecoderConversion
from edgekit_converters.targets import Compiled

#: Writes the runtime's files into the folder, and returns the fields of their ``Part``.
WriteDecoder = Callable[[DecoderConversion, StoredDecoder, Path], dict[str, Any]]


def release_of(package: str) -> str:
    return ".".join(version(package).split(".")[:2])


def own_layers_part(runtime: str, package: str, files: list[str]) -> dict[str, Any]:
    """Returns the fields of a part whose runtime brings the operators, and picks the processor."""
    named = {"runtime": runtime, "min_runtime_version": release_of(package)}
    return named | {"processor": "auto", "files": files, "ops": {}}


def stateful_compiler(
    write: WriteDecoder,
    runner: StockRunner | Callable[[DecoderConversion], StockRunner | None],
) -> Callable[[DecoderConversion, MatrixScheme, Path], Compiled]:
    """Makes the ``compile`` of such a target's backend."""

    def port(role: str, dtype: str, *shape: int | str) -> Port:
        return Port(name=role, role=role, dtype=dtype, shape=list(shape))

    def compile(job: DecoderConversion, scheme: MatrixScheme, folder: Path) -> Compiled:
        model = StoredDecoder(job.model, scheme)
        sizes: dict[str, int | str] = {"token_ids": "tokens", "first_slot": 1, "logit_rows": "rows"}
        part = Part(
            name="decoder",
            inputs=[port(role, "int32", size) for role, size in sizes.items()],
            outputs=[port("logits", "float32", "rows", model.spec.vocab_size)],
            verification="unverified",
            **write(job, model, folder),
        )
        stock_runner = runner if isinstance(runner, StockRunner) else runner(job)
        made = Compiled.of_decoder(
            part, "stateful-decoder", model.records, stock_runner=stock_runner
        )
        more = ["stock-signature"] if "signature" in part.settings else []
        return replace(made, requires=[*made.requires, *more])

    return compile
