"""Trying out versions of a graph. They share their weights, which stay on disk."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.common.arrays import Array
from edgekit.common.host import default_threads
from edgekit.engines.onnxruntime import onnxruntime, prevent_saturation, session_options
from edgekit.errors import InputError
from edgekit_converters.models.onnx_format import CANNOT_SATURATE, INLINE_BYTES
from edgekit_zoo.vision.open_sizes import open_up

Run = Callable[[Mapping[str, Array]], dict[str, Array]]

_LEVELS = onnxruntime.GraphOptimizationLevel


class Workbench:
    def __init__(
        self,
        folder: Path,
        threads: int | None = None,
        settings: Mapping[str, str] = CANNOT_SATURATE,
    ) -> None:
        """``settings`` are those of a part."""
        self.folder, self._settings = folder, settings
        self._threads = threads or default_threads()
        self._numbers = itertools.count()

    def path(self, suffix: str) -> Path:
        return self.folder / f"{next(self._numbers)}{suffix}"

    def store(self, array: Array) -> ir.ExternalTensor | Array:
        if array.nbytes <= INLINE_BYTES:
            return array
        np.ascontiguousarray(array).tofile(path := self.path(".data"))
        dtype, shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
        return ir.ExternalTensor(
            path.name, 0, array.nbytes, dtype, shape=shape, name=path.stem, base_dir=self.folder
        )

    def save(self, model: ir.Model | onnx.ModelProto) -> Path:
        """Saves a model for another process to load. Its weights stay where they are."""
        proto = ir.to_proto(model) if isinstance(model, ir.Model) else model
        (path := self.path(".onnx")).write_bytes(open_up(proto).SerializeToString())
        return path

    def open(
        self,
        model: ir.Model,
        *,
        fused: bool = True,
        integer_kernels: bool = True,
        watch: Iterable[str] = (),
    ) -> Run:
        """Loads a model, and returns a function that runs it.

        Unless ``fused``, it runs node by node. Without ``integer_kernels``, it rounds where the
        graph says, and computes in floats. ``watch`` names tensors to return as well.
        """
        proto = ir.to_proto(model)
        present = {output.name for output in proto.graph.output}
        for name in dict.fromkeys(watch):
            if name not in present:
                proto.graph.output.add().name = name
        path, options = self.save(proto), session_options(self._threads)
        prevent_saturation(options, self._settings)
        if not fused:
            options.graph_optimization_level = _LEVELS.ORT_DISABLE_ALL
        if not integer_kernels:
            for key in ("session.disable_quant_qdq", "session.disable_double_qdq_remover"):
                options.add_session_config_entry(key, "1")
        # Between runs NumPy needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = _session(path, options)
        path.unlink()
        names = [output.name for output in proto.graph.output]

        def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
            try:
                return dict(zip(names, session.run(names, inputs), strict=True))
            except Exception as error:
                raise InputError(f"ONNX Runtime cannot run this model: {error}") from error

        return run

    def folded(self, path: Path) -> Path:
        """Folds a model's constants and batch norms, and keeps to ONNX's own operators."""
        options, result = session_options(self._threads), self.path(".onnx")
        options.graph_optimization_level = _LEVELS.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(result)
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, f"{result.stem}.data")
        options.add_session_config_entry("session.disable_prepacking", "1")
        _session(path, options, disabled_optimizers=["MatMulAddFusion"])
        return result


def _session(path: Path, options: Any, **more: Any) -> Any:
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"], **more)
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        cause = str(error).rpartition(" failed:")[2].strip()
        raise InputError(f"ONNX Runtime cannot load this model: {cause}") from error
