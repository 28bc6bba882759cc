"""Implementations of ``Ops``, which write a model's blocks in one framework each."""
