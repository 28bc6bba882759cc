"""One GGUF file for llama.cpp, in its own block formats, with our rounding."""

from functools import partial
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import StockRunner
from edgekit_converters.emitters.llama_layout import FEATURES
from edgekit_converters.models.formats import MatrixScheme, WeightGrid
from edgekit_converters.models.stored_decoder import StoredDecoder
from edgekit_converters.schemes.decoder import DecoderConversion, laddered, rounded
from edgekit_converters.targets import DecoderBackend, Target, cells
from edgekit_converters.targets.decoder_traits import Formats, KeptState
from edgekit_converters.targets.gguf.families import dialect_of
from edgekit_converters.targets.stateful import own_layers_part, stateful_compiler
from edgekit_converters.toolchains import contained
from edgekit_converters.toolchains.stock_runners import LLAMA_CPP
from edgekit_zoo.language_model import LanguageModel

_FILE, _TOOLCHAIN = "model.gguf", "llama.cpp"
# Q4_0, Q5_0 and Q8_0.
_GRIDS = [WeightGrid(bits, 32, half_scales=True) for bits in (4, 5, 8)]


def _check(spec: LanguageModel) -> None:
    dialect_of(spec)


def _vocabulary(job: DecoderConversion) -> Any:
    checkpoint = job.checkpoint
    arguments = checkpoint.tokenizer_files, checkpoint.stop_ids, checkpoint.spec, job.scratch.folder
    return contained.call(_TOOLCHAIN, f"{__name__}.vocabulary:proven_vocabulary", *arguments)


def _four_bits(job: DecoderConversion) -> MatrixScheme:
    _vocabulary(job)  # A tokenizer is refused before minutes of calibration.
    return laddered(_GRIDS, job)


def _write_decoder(job: DecoderConversion, model: StoredDecoder, folder: Path) -> dict[str, Any]:
    from edgekit_converters.targets.gguf.file import write_gguf

    dialect = dialect_of(model.spec, job.checkpoint.rope["rope_theta"])
    write_gguf(folder / _FILE, model, job.checkpoint.source.name, _vocabulary(job), dialect)
    return own_layers_part("llama.cpp", "llama-cpp-python", [_FILE])


TARGET = Target(
    name="gguf",
    devices="Apps and servers built on llama.cpp",
    file=".gguf",
    cells=cells("executed", text=("w8", "w4", "f16")),
    text=DecoderBackend(
        stateful_compiler(_write_decoder, StockRunner(name=LLAMA_CPP, loads=_FILE)),
        check=_check,
        features=FEATURES,
        own_layers=True,
        formats=Formats(
            schemes={"w8": partial(rounded, _GRIDS[-1]), "w4": _four_bits},
            defaults={"chunk": 512, "max_wide_share": 0.41},
            idle={"block_size", "inner_mix"},
        ),
        state=KeptState(
            slides=lambda spec: dialect_of(spec).architecture.startswith("gemma"),
            kinds={"full", "recurrent"},
        ),
    ),
    runtimes=("llama.cpp",),
    modules=("gguf", "llama_cpp"),
    toolchain=_TOOLCHAIN,
)
