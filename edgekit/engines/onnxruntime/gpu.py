"""What ONNX Runtime's GPU providers share."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from edgekit.common.arrays import Array
from edgekit.engines.onnxruntime import OnnxRuntimeEngine, onnxruntime
from edgekit.errors import BundleError

#: Has a session keep what ``placement`` reads.
RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"


class GpuEngine(OnnxRuntimeEngine):
    serves, processor = ("gpu",), "gpu"
    provider: str
    #: The GPU's memory, as ``OrtValue`` names it.
    memory: str
    compiles = False

    def _checked(self, session: Any) -> Any:
        """Refuses a session without this provider.

        A provider that fails to start is dropped without an exception.
        """
        if session.get_providers()[0] != self.provider:
            raise BundleError(f"{self.provider} did not start, so {self._path} was not loaded.")
        session.disable_fallback()
        return session

    def pin(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """The KV cache moves to the GPU, or it would cross the bus twice for each token."""
        written = {id(array): name for name, array in outputs.items()}
        for name, array in inputs.items():
            if id(array) in written and array.size and name not in self._bound:
                value = self._resident(array)
                self._binding.bind_ortvalue_input(name, value)
                self._binding.bind_ortvalue_output(written[id(array)], value)
                self._bound |= {name: array, written[id(array)]: array}
        super().pin(inputs, outputs)

    def _resident(self, array: Array) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array, self.memory, 0)

    def run(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        # Binding is what copies an input to the GPU, so a refilled array is bound again.
        for name in inputs:
            self._bound.pop(name, None)
        super().run(inputs, outputs)

    def placement(self) -> tuple[int | None, dict[str, int]] | None:
        """Returns the provider's partitions and the operators left to others, if the runtime tells.

        A provider that has a kernel for each node lists each as a partition.
        """
        if not hasattr(self._session, "get_provider_graph_assignment_info"):
            return None
        pieces = self._session.get_provider_graph_assignment_info()
        others = (piece for piece in pieces if piece.ep_name != self.provider)
        outside = Counter(node.op_type for piece in others for node in piece.get_nodes())
        own = sum(piece.ep_name == self.provider for piece in pieces)
        return own if self.compiles else None if outside else 1, dict(outside.most_common())
