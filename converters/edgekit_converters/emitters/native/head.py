"""Making a finished program give the logits of only its first token ids."""

from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from edgekit_converters.emitters.native.program import Instruction, ProgramFile, Space
from edgekit_converters.emitters.native.tiles import band_sizes, leading_bands


def prune_head(path: Path, rows: int) -> None:
    """The head's other rows stay in the file, where they are mostly the embedding as well."""
    with path.open("r+b") as file:
        header, instructions = (program := ProgramFile(file)).read()
        if rows < header.output_floats:
            pruned = [_pruned(instruction, rows) for instruction in instructions]
            program.finish(replace(header, output_floats=rows), pruned)


def _pruned(instruction: Instruction, rows: int) -> Instruction:
    sizes = instruction.sizes
    if instruction.operands[0].space != Space.IN_OUTPUT:
        return instruction
    if instruction.kind != "PRODUCT":  # It scales or caps the logits.
        return replace(instruction, sizes={**sizes, "width": rows})
    bands = leading_bands(sizes)
    whole = sum(end < rows for end in accumulate(count for count, _ in bands))
    bits = bands[whole][1] if whole < len(bands) else sizes["bits"]
    return replace(
        instruction, sizes={**sizes, "rows": rows, "bits": bits, **band_sizes(bands[:whole])}
    )
