"""A decoder's float32 weights, read one layer at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from edgekit._arrays import Array
from edgekit_zoo.spec import EMBEDDING, HEAD, DecoderSpec, LayerSpec, LinearSpec
from edgekit_zoo.weights import Weights


@dataclass(frozen=True)
class Linear:
    name: str
    weight: Array  # [outputs, inputs]
    bias: Array | None = None


@dataclass(frozen=True)
class Layer:
    """Norms hold their whole gain: the architecture's offset is already added."""

    spec: LayerSpec
    attention_norm: Array
    qkv: Linear
    out: Linear
    mlp_norm: Array
    gate_up: Linear
    down: Linear
    q_norm: Array | None
    k_norm: Array | None
    post_attention_norm: Array | None
    post_mlp_norm: Array | None
    #: If set, each run of this many inputs of ``down`` is multiplied by it at run time.
    inner_mix: Array | None = None
    #: If set, the KV cache is int8 with these scales for keys and values, ``[heads, head_dim]``.
    kv_scales: tuple[Array, Array] | None = None

    @property
    def linears(self) -> tuple[Linear, ...]:
        return self.qkv, self.out, self.gate_up, self.down


@dataclass(frozen=True)
class Rotation:
    """The Kronecker product of two symmetric orthogonal matrices. It is its own inverse."""

    left: Array
    right: Array

    def __call__(self, rows: Array) -> Array:
        mixed = rows.reshape(-1, len(self.right)) @ self.right
        grids = mixed.reshape(-1, len(self.left), len(self.right))
        return np.asarray((self.left @ grids).reshape(rows.shape))


@dataclass(frozen=True)
class Head:
    norm: Array
    linear: Linear
    #: If set, the norm's gain applies in another basis: rotate, multiply, rotate back.
    gain_basis: Rotation | None = None


class Pass(Protocol):
    def embedding(self, table: Array) -> Array: ...

    def layer(self, layer: Layer) -> Layer: ...

    def head(self, head: Head) -> Head: ...


@dataclass(frozen=True)
class FloatModel:
    spec: DecoderSpec
    weights: Weights
    passes: Sequence[Pass] = ()

    def embedding(self) -> Linear:
        """``[vocab, hidden]``, without the architecture's embedding scale."""
        table = self.weights.read(EMBEDDING)
        for rewrite in self.passes:
            table = rewrite.embedding(table)
        return Linear("head" if self.spec.tied else "embedding", table)

    def layer(self, index: int) -> Layer:
        spec = self.spec.layers[index]

        def optional_norm(name: str | None) -> Array | None:
            return self._norm(name) if name else None

        layer = Layer(
            spec=spec,
            attention_norm=self._norm(spec.attention_norm),
            qkv=self.linear(f"layers.{index}.qkv", spec.qkv),
            out=self.linear(f"layers.{index}.out", spec.out),
            mlp_norm=self._norm(spec.mlp_norm),
            gate_up=self.linear(f"layers.{index}.gate_up", spec.gate_up),
            down=self.linear(f"layers.{index}.down", spec.down),
            q_norm=optional_norm(spec.q_norm),
            k_norm=optional_norm(spec.k_norm),
            post_attention_norm=optional_norm(spec.post_attention_norm),
            post_mlp_norm=optional_norm(spec.post_mlp_norm),
        )
        for rewrite in self.passes:
            layer = rewrite.layer(layer)
        return layer

    def head(self) -> Head:
        weight = self.weights.read(EMBEDDING if self.spec.tied else HEAD)
        head = Head(self._norm(self.spec.final_norm), Linear("head", weight))
        for rewrite in self.passes:
            head = rewrite.head(head)
        return head

    def _norm(self, name: str) -> Array:
        return self.weights.read(name) + np.float32(self.spec.norm_offset)

    def linear(self, name: str, spec: LinearSpec) -> Linear:
        def stacked(suffix: str) -> Array:
            return np.concatenate([self.weights.read(f"{m}.{suffix}") for m, _ in spec.modules])

        return Linear(name, stacked("weight"), stacked("bias") if spec.bias else None)
