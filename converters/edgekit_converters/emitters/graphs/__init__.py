"""Lowering an ONNX graph to a program for edgekit's engine."""


class NotLowerable(Exception):
    """The engine lacks something that a graph needs. The message names it, as in "Einsum"."""
