"""The former place of these names, until their last users have moved."""

from edgekit.binding.library import RUNTIME, kernels_in_use
from edgekit.binding.program import Program

__all__ = ["RUNTIME", "Program", "kernels_in_use"]
