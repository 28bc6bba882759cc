"""A module that holds NumPy arrays as buffers."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch


class WithConstants(torch.nn.Module):
    """One eager call registers them all, which must come before an export."""

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[Hashable, str] = {}

    def constant(self, key: Hashable, make: Any) -> torch.Tensor:
        """Returns the buffer with this key. ``make`` is an array, or a function that gives one."""
        if key not in self._names:
            self._names[key] = f"constant_{len(self._names)}"
            values = np.array(make() if callable(make) else make, order="C")
            self.register_buffer(self._names[key], torch.from_numpy(values))
        tensor: torch.Tensor = getattr(self, self._names[key])
        return tensor
