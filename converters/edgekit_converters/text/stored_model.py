"""A decoder with its matrices as they will be stored, for a toolchain that takes it whole."""

from dataclasses import dataclass, replace

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle import manifest
from edgekit._progress import track
from edgekit_converters.quantizers.formats import BlockMatrix, FloatMatrix, StaticMatrix
from edgekit_converters.text.float_model import FloatModel, Head, Layer, Linear
from edgekit_converters.text.sensitivity import Scheme
from edgekit_zoo.spec import DecoderSpec

Weight = FloatMatrix | BlockMatrix


@dataclass(frozen=True)
class StoredModel:
    """Its linears have only names and biases. A tied embedding goes by the head's name."""

    spec: DecoderSpec
    embedding: Linear
    layers: list[Layer]
    head: Head
    matrices: dict[str, Weight]

    @staticmethod
    def of(model: FloatModel, scheme: Scheme) -> "StoredModel":
        matrices: dict[str, Weight] = {}

        def stored(linear: Linear) -> Linear:
            if linear.name not in matrices:
                matrix = scheme(linear)
                assert not isinstance(matrix, StaticMatrix)
                matrices[linear.name] = matrix
            return replace(linear, weight=np.empty(0))

        embedding, layers = stored(model.embedding()), []
        for index in track(range(len(model.spec.layers)), "Packing weights"):
            layer = model.layer(index)
            qkv, out, gate_up, down = map(stored, layer.linears)
            layers.append(replace(layer, qkv=qkv, out=out, gate_up=gate_up, down=down))
        head = model.head()
        head = replace(head, linear=stored(head.linear))
        return StoredModel(model.spec, embedding, layers, head, matrices)

    @property
    def records(self) -> list[manifest.Layer]:
        return [matrix.record(name) for name, matrix in self.matrices.items()]

    def head_mix(self) -> Array | None:
        """If the head's gain applies in another basis, the matrix to multiply by in its place."""
        if (rotate := self.head.gain_basis) is None:
            return None
        return rotate(rotate(np.eye(self.spec.hidden_size, dtype=np.float32)) * self.head.norm)
