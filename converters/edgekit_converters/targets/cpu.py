"""Any CPU. Language models run on edgekit's own engine, and other models on ONNX Runtime."""

from dataclasses import replace
from pathlib import Path

from edgekit.blocks import Linear
from edgekit.native.binding import RUNTIME
from edgekit_converters.calibration.sensitivity import MatrixScheme
from edgekit_converters.emitters.native.models import ring_slots, write_decoder, write_encoder
from edgekit_converters.quantizers.blocks import round_to_nearest
from edgekit_converters.quantizers.formats import FloatMatrix, Matrix, WeightGrid
from edgekit_converters.schemes.decoder import DecoderConversion, any_width, whole_rows
from edgekit_converters.targets import Compiled, onnx
from edgekit_zoo.language_model import LanguageModel

#: AVX2 multiplies 7 bits a third faster than 8. Activations are rounded in the same blocks.
_ENCODER_GRID = WeightGrid(7, 256)


def _rotated_defaults(spec: LanguageModel, quant: str) -> dict[str, float]:
    if quant != "w4":
        return {"block_size": 128, "inner_mix": 32}
    # A large model bears fewer bits, and needs the room more: it gets at most 4.9 for each weight.
    budget = {"max_wide_share": 0.16} if spec.parameters >= 10**9 else {}
    return {"block_size": 64, "target_kl": 0.02, **budget}


def _float_cache(job: DecoderConversion) -> str:
    return "float32" if job.settings.quant == "f32" else "float16"


def _compile(job: DecoderConversion, scheme: MatrixScheme, folder: Path) -> Compiled:
    kv_dtype = "int8" if job.settings.kv_cache == "int8" else _float_cache(job)
    path, chunk = folder / "decoder.program", job.settings.chunk
    part, layers = write_decoder(job.model, scheme, path, chunk, kv_dtype)
    return Compiled.of_decoder(part, "engine-program", layers, kv_dtype=kv_dtype)


def _add_encoder(decoder: Compiled, job: DecoderConversion, folder: Path) -> Compiled:
    def scheme(linear: Linear) -> Matrix:
        if job.settings.quant == "f32" or linear.name == "encoder.patches":
            return FloatMatrix(linear.weight)
        return round_to_nearest(linear.weight, _ENCODER_GRID)

    path = folder / "encoder.program"
    return decoder.with_encoder(*write_encoder(job.model, scheme, path, _float_cache(job)))


TARGET = replace(
    onnx.TARGET,
    name="cpu",
    devices="Any CPU, and the Kotlin library",
    file=".program or .onnx",
    text=replace(
        onnx.DECODERS,
        compile=_compile,
        check=lambda spec: None,
        add_encoder=_add_encoder,
        schemes={"w4": any_width, "w8a8": whole_rows},
        rotated_defaults=_rotated_defaults,
        slots=ring_slots,
        ternary_grid=WeightGrid(2, 32, per_row=True),
        idle={"max_hot_share"},
    ),
    runtimes=(RUNTIME, "onnxruntime"),
)
