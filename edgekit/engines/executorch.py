"""ExecuTorch."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.engines.chatter import without_chatter
from edgekit.engines.engine import MissingProcessor, StandIn
from edgekit.errors import EdgekitError, warn
from edgekit.files.schema import changed

_BACKENDS = {"vulkan": "VulkanBackend", "coreml": "CoreMLBackend"}
_CHATTER = rb"^\[(cpuinfo_utils|threadpool)\.cpp|register_constant\(\) on Enum"
_pool_sizes: list[int] = []


@cache
def _runtime() -> Any:
    with without_chatter(_CHATTER):
        return need("executorch.runtime", "executorch").Runtime.get()


def _use_threads(threads: int) -> None:
    """Sets the number of threads, once.

    A process has one pool, and replacing it would pull it from under the loaded programs.
    """
    if not _pool_sizes:
        library = import_module("executorch.extension.pybindings.portable_lib")
        library._unsafe_reset_threadpool(threads)
        _pool_sizes.append(threads)
    elif _pool_sizes != [threads]:
        warn(f"ExecuTorch keeps its first {_pool_sizes[0]} threads.")


class ExecuTorchEngine:
    def __init__(self, folder: Path, part: Part, *, threads: int) -> None:
        runtime, self.processor = _runtime(), part.processor
        self._inputs = [port.name for port in part.inputs]
        self._outputs = [port.name for port in part.outputs]
        self._tensor = import_module("torch").from_numpy
        with without_chatter(_CHATTER):
            import_module("executorch.kernels.quantized")
            if part.is_stateful:
                import_module("executorch.extension.llm.custom_ops.custom_ops")
            _use_threads(threads)
            self._program = runtime.load_program(folder / part.files[0])
            # The public wrapper makes new tensors of the outputs, which costs a small model 3%.
            self._method = self._program.load_method("forward")._method
        meta = self._method.method_meta()
        self._views: list[tuple[str, Array]] = []
        planned = (
            meta.output_tensor_meta(n).is_memory_planned() for n in range(meta.num_outputs())
        )
        self._outputs_stay = not part.is_stateful and all(planned)

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        backend = _BACKENDS.get(part.settings.get("delegate", ""))
        if backend is None or _runtime().backend_registry.is_available(backend):
            return None
        twin = StandIn("executorch-xnnpack", "simulated", "XNNPACK, lowered from the same program")
        return MissingProcessor(f"a build of ExecuTorch with {backend}", twin)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        tensors = [self._tensor(inputs[name]) for name in self._inputs]
        try:
            self._method.set_inputs(tensors)
            self._method.execute()
        except RuntimeError as error:
            raise EdgekitError(f"ExecuTorch failed: {error}") from error
        if not (self._views and self._outputs_stay):
            made = self._method.get_outputs(clone_outputs=False)
            self._views = [(n, t.numpy()) for n, t in zip(self._outputs, made, strict=True)]
        return {name: view.copy() for name, view in self._views}


def open_twin(folder: Path, part: Part, *, threads: int) -> ExecuTorchEngine:
    twin = changed(part, files=part.files[-1:], processor="cpu")
    return ExecuTorchEngine(folder, twin, threads=threads)
