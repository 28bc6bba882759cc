"""What Core ML's graphs and decoders share: weights, and saving the program."""

from pathlib import Path
from typing import Any

import coremltools
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, Program, types

from edgekit.common.progress import report
from edgekit_converters.emitters import placement_fields
from edgekit_converters.models.formats import BlockMatrix
from edgekit_converters.models.stored_decoder import Weight

OPSET = coremltools.target.iOS18


def weight(matrix: Weight, dtype: Any, shape: tuple[int, ...] | None = None) -> Any:
    """Integers stay integers in the file. ``shape`` is that of a convolution's kernel."""
    shape = shape or matrix.record("").shape
    if not isinstance(matrix, BlockMatrix):
        return mb.const(val=matrix.weight.astype(dtype).reshape(shape))
    integer_type = types.string_to_builtin(f"int{matrix.bits}")
    codes = matrix.rows.astype(types.nptype_from_builtin(integer_type))
    scales = matrix.row_scales.reshape(shape[0], -1, *[1] * (len(shape) - 2)).astype(dtype)
    return mb.constexpr_blockwise_shift_scale(data=codes.reshape(shape), scale=scales)


def save(
    function: Function, path: Path, metadata: dict[str, str] | None = None, **interface: Any
) -> dict[str, Any]:
    """Returns the fields of its part. Only float16 operators can go to the Neural Engine."""
    report("Writing the Core ML package", 0, 1)
    program = Program()
    program.add_function("main", function)
    pipeline = coremltools.PassPipeline.DEFAULT
    pipeline.remove_passes({"common::fuse_elementwise_to_batchnorm"})  # That pass fails on float16.
    model = coremltools.convert(
        program,
        minimum_deployment_target=OPSET,
        compute_precision=coremltools.precision.FLOAT32,  # This leaves our own types as they are.
        pass_pipeline=pipeline,
        skip_model_load=True,
        **interface,
    )
    model.user_defined_metadata.update(metadata or {})
    model.save(str(path))
    operations = model._mil_program.functions["main"].operations
    computed = [op for op in operations if not op.op_type.startswith("const")]
    arithmetic = (op for op in computed if op.op_type not in ("cast", "identity"))
    singles = [op for op in arithmetic if op.outputs and op.outputs[0].dtype == types.fp32]
    return placement_fields((op.op_type for op in computed), (op.op_type for op in singles))
