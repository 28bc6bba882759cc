"""A decoder with its matrices as they will be stored, for a toolchain that takes it whole."""

from dataclasses import replace

import numpy as np

from edgekit.bundle.manifest import LayerRecord
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.formats import BlockMatrix, FloatMatrix, MatrixScheme
from edgekit_zoo.blocks import Block, Linear

Weight = FloatMatrix | BlockMatrix


class StoredDecoder:
    def __init__(self, model: FloatDecoder, scheme: MatrixScheme) -> None:
        self.spec = model.spec
        #: The stored matrix of each ``Linear``, by its name. The blocks themselves keep only their
        #: biases.
        self.matrices: dict[str, Weight] = {}

        def store(linear: Linear) -> Linear:
            if linear.name not in self.matrices:
                matrix = scheme(linear)
                assert isinstance(matrix, Weight)
                self.matrices[linear.name] = matrix
            return replace(linear, weight=np.empty(0))

        self.embedding = model.embedding().rewritten(Linear, store)
        self.layers = [layer.rewritten(Linear, store) for layer in model.layers("Packing weights")]
        self.head = model.head().rewritten(Linear, store)

    @property
    def records(self) -> list[LayerRecord]:
        return [matrix.record(name) for name, matrix in self.matrices.items()]

    @property
    def blocks(self) -> list[Block]:
        return [self.embedding, *self.layers, self.head]
