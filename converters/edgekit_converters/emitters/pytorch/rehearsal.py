"""Trying a float graph's translation to PyTorch, before any work is spent on quantizing it."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from edgekit_converters.emitters.pytorch.graph import TorchGraph
from edgekit_converters.models import operands


class _Checked(TorchGraph):
    def _compute(self, node: ir.Node) -> None:
        with operands.translating(node, self._known):
            super()._compute(node)


def faults(graph: Path) -> Iterator[str]:
    """Yields the first node that has no translation. This runs in a contained process."""
    try:
        _Checked(graph, {})
    except operands.Untranslatable as error:
        yield error.what
