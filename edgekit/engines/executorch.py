"""ExecuTorch."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.common.chatter import without_chatter
from edgekit.common.plugins import need
from edgekit.engines.engine import Engine, MissingProcessor, StandIn, UnknownSignature
from edgekit.errors import EdgekitError, warn
from edgekit.files.schema import changed

_BACKENDS = {"vulkan": "VulkanBackend", "coreml": "CoreMLBackend"}
_CHATTER = rb"^\[(cpuinfo_utils|threadpool)\.cpp|register_constant\(\) on Enum"
_pool_sizes: list[int] = []


@cache
def library() -> Any:
    """Returns the runtime, with the kernels for quantized weights and for attention."""
    with without_chatter(_CHATTER):
        runtime = need("executorch.runtime", "executorch").Runtime.get()
        import_module("executorch.kernels.quantized")
        import_module("executorch.extension.llm.custom_ops.custom_ops")
    return runtime


def _use_threads(threads: int) -> None:
    """Sets the number of threads, once.

    A process has one pool, and replacing it would pull it from under the loaded programs.
    """
    if not _pool_sizes:
        bindings = import_module("executorch.extension.pybindings.portable_lib")
        bindings._unsafe_reset_threadpool(threads)
        _pool_sizes.append(threads)
    elif _pool_sizes != [threads]:
        warn(f"ExecuTorch keeps its first {_pool_sizes[0]} threads.")


class Method:
    """A program's ``forward``."""

    def __init__(self, path: Path, threads: int) -> None:
        runtime, self._tensor = library(), import_module("torch").from_numpy
        with without_chatter(_CHATTER):
            _use_threads(threads)
            self._program = runtime.load_program(path)
            # The public wrapper makes new tensors of the outputs, which costs a small model 3%.
            self._method = self._program.load_method("forward")._method
        meta = self._method.method_meta()
        self.inputs = [meta.input_tensor_meta(n) for n in range(meta.num_inputs())]
        self.outputs = [meta.output_tensor_meta(n) for n in range(meta.num_outputs())]

    def constant(self, name: str) -> Any:
        """Returns what a method without inputs gives, or ``None`` if there is no such method."""
        is_there = name in self._program.method_names
        return self._program.load_method(name).execute([])[0] if is_there else None

    def run(self, inputs: Sequence[Array]) -> None:
        tensors = list(map(self._tensor, inputs))
        try:
            self._method.set_inputs(tensors)
            self._method.execute()
        except RuntimeError as error:
            raise EdgekitError(f"ExecuTorch failed: {error}") from error

    def views(self) -> list[Array]:
        """Returns the outputs, which the next call overwrites."""
        return [tensor.numpy() for tensor in self._method.get_outputs(clone_outputs=False)]


class ProgramEngine:
    """A program that takes and gives the named arrays, in their order."""

    processor = "cpu"

    def __init__(
        self, method: Method, inputs: list[str], outputs: list[str], *, fixed_shapes: bool = True
    ) -> None:
        self._method, self._inputs, self._outputs = method, inputs, outputs
        self._views: list[Array] = []
        self._outputs_stay = fixed_shapes and all(o.is_memory_planned() for o in method.outputs)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self._method.run([inputs[name] for name in self._inputs])
        if not (self._views and self._outputs_stay):
            self._views = self._method.views()
        return {name: view.copy() for name, view in zip(self._outputs, self._views, strict=True)}


class TextLlmDecoder:
    """A language model as ``TextLLMRunner`` calls it, which gives one token's logits."""

    processor = "cpu"

    def __init__(self, path: Path, *, threads: int) -> None:
        self._method = method = Method(path, threads)
        shapes = [list(port.sizes()) for port in method.inputs]
        longest = method.constant("get_max_context_len") or method.constant("get_max_seq_len")
        if list(map(len, shapes)) != [2, 1] or not longest:
            found = (f"a tensor of {shape}" for shape in shapes)
            raise UnknownSignature(path, found, "tokens [1, n] and a position, and keep a KV cache")
        [_, self.chunk], [self._positions] = shapes
        self.vocab_size, self.context = method.outputs[0].sizes()[-1], int(longest)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        ids, first = inputs["token_ids"].astype(np.int64), int(inputs["first_slot"][0])
        *earlier, _ = inputs["logit_rows"]
        last = self._logits(ids, first)
        # From the end, so that each of them still reads the entries that the whole chunk wrote.
        others = [self._logits(ids[row : row + 1], first + row) for row in reversed(earlier)]
        return {"logits": np.stack([*reversed(others), last])}

    def _logits(self, ids: Array, first_slot: int) -> Array:
        positions = np.arange(first_slot, first_slot + min(len(ids), self._positions), dtype="i8")
        self._method.run([ids[None], positions])
        return np.array(self._method.views()[0].reshape(-1, self.vocab_size)[-1])


class ExecuTorch:
    """Opens a bundle's part."""

    def __call__(self, folder: Path, part: Part, *, threads: int) -> Engine:
        path = folder / part.files[0]
        engine: Engine
        if part.settings.get("signature") == "TextLLMRunner":
            engine = TextLlmDecoder(path, threads=threads)
        else:
            inputs, outputs = ([p.name for p in side] for side in (part.inputs, part.outputs))
            method, is_fixed = Method(path, threads), not part.is_stateful
            engine = ProgramEngine(method, inputs, outputs, fixed_shapes=is_fixed)
        engine.processor = part.processor
        return engine

    @staticmethod
    def missing_processor(part: Part) -> MissingProcessor | None:
        backend = _BACKENDS.get(part.settings.get("delegate", ""))
        if backend is None or library().backend_registry.is_available(backend):
            return None
        twin = StandIn("executorch-xnnpack", "simulated", "XNNPACK, lowered from the same program")
        return MissingProcessor(f"a build of ExecuTorch with {backend}", twin)


open_executorch = ExecuTorch()


def open_twin(folder: Path, part: Part, *, threads: int) -> Engine:
    twin = changed(part, files=part.files[-1:], processor="cpu")
    return open_executorch(folder, twin, threads=threads)
