"""What a GGUF file says of one family, beyond the sizes that all have."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from edgekit.common.arrays import Array
from edgekit_converters.emitters.checkpoint_tensors import Tensors
from edgekit_converters.models.stored_decoder import StoredDecoder


@dataclass(frozen=True)
class Dialect:
    architecture: str
    #: The argument of each ``add_`` method of the GGUF writer.
    keys: dict[str, Any]
    tensors: dict[str, Array] = field(default_factory=dict)
    #: llama.cpp's scale of the scores is fixed, so the queries' norm makes up the difference.
    query_factor: float = 1
    #: Gives the checkpoint's tensors llama.cpp's layout, and names that the GGUF library knows.
    arranged: Callable[[Tensors, StoredDecoder], Tensors] = lambda tensors, model: tensors
