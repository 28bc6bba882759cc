"""Watching the layers of a program for edgekit's own engine, beside the float tensors.

A copy of the program's file gets other instructions, which write each product into the output.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from edgekit.binding.program import Program
from edgekit.bundle.manifest import LayerRecord, Part
from edgekit.common.arrays import Array
from edgekit.common.host import default_threads
from edgekit.errors import BundleError
from edgekit_converters.emitters.native.program import (
    Instruction,
    Operand,
    ProgramFile,
    Space,
    product_name,
)
from edgekit_converters.evaluation.diff.errors import ErrorSums

_SELECT = Instruction("SELECT")


class ProgramComparison:
    def __init__(
        self, folder: Path, part: Part, layers: Sequence[LayerRecord], scratch: Path, capacity: int
    ) -> None:
        original = folder / part.files[0]
        Program(original, threads=1, capacity=capacity)  # Opening refuses a damaged file.
        self._copy, self._capacity = Path(shutil.copyfile(original, scratch / "watched")), capacity
        with self._copy.open("rb") as file:
            self._header, self._instructions = ProgramFile(file).read()
        products = {product_name(i.operands[2]): i for i in self._instructions if _is_product(i)}
        self._layers, self.sums = layers, ErrorSums(layers)
        if not layers or not all(products.keys() & layer.outputs[:1] for layer in layers):
            raise BundleError(f"{original} lacks the layers that its manifest names.")
        self._products = [products[layer.outputs[0]] for layer in layers]

    def add(self, inputs: Array, truths: Mapping[str, Array], first_counted: int = 0) -> None:
        """Adds the errors for token ids, or for a tile's pixels."""
        given = [truths[layer.inputs[0]][0] for layer in self._layers]
        rows = len(given[0])
        in_model = self._outputs(self._whole(), self._header.row_floats, inputs, rows)
        side_by_side = np.hstack(given)
        alone = self._outputs(self._each_alone(), side_by_side.shape[1], side_by_side, rows)
        for layer, *ours in zip(self._layers, in_model, alone, strict=True):
            sides = truths[layer.outputs[0]][0], *ours
            self.sums.add(layer, *(values[first_counted:] for values in sides))

    def _whole(self) -> list[Instruction]:
        """Returns the program up to the last watched product, with a copy after each."""
        outputs = self._places("rows", Space.IN_OUTPUT)
        places = dict(zip(map(id, self._products), outputs, strict=True))
        watched: list[Instruction] = []
        for instruction in (i for i in self._instructions if i.kind != "SELECT"):
            if not places:
                break
            if (place := places.pop(id(instruction), None)) is None:
                watched.append(instruction)
                continue
            sizes = {"width": instruction.sizes["rows"]}
            copy = Instruction("SCALE", sizes, (place, instruction.operands[0]), 1)
            watched += [instruction, copy] if _SELECT in watched else [_SELECT, instruction, copy]
        return watched

    def _each_alone(self) -> list[Instruction]:
        """Returns a program that takes the inputs of all products, side by side."""
        ends = zip(
            self._places("rows", Space.IN_OUTPUT),
            self._places("columns", Space.IN_ROW),
            strict=True,
        )
        products = (
            replace(product, operands=(*places, *product.operands[2:]))
            for product, places in zip(self._products, ends, strict=True)
        )
        sizes = {"width": self._ends("columns")[-1]}
        return [_SELECT, Instruction("EMBEDDINGS", sizes, [Operand(Space.IN_ROW)]), *products]

    def _ends(self, size: str) -> list[int]:
        """Adds up the products' ``columns``, which are inputs, or their ``rows``."""
        return list(accumulate(product.sizes[size] for product in self._products))

    def _places(self, size: str, space: Space) -> list[Operand]:
        return [Operand(space, 0, start) for start in [0, *self._ends(size)[:-1]]]

    def _outputs(
        self, instructions: list[Instruction], row_floats: int, inputs: Array, rows: int
    ) -> list[Array]:
        *cuts, width = self._ends("rows")
        header = replace(self._header, chunk=rows, row_floats=row_floats, output_floats=width)
        with self._copy.open("r+b") as file:
            ProgramFile(file).finish(header, instructions)
        program = Program(self._copy, threads=default_threads(), capacity=self._capacity)
        program.run(inputs, outputs := np.empty((rows, width), np.float32), tokens=rows)
        return np.split(outputs, cuts, axis=1)


def _is_product(instruction: Instruction) -> bool:
    return instruction.kind == "PRODUCT"
