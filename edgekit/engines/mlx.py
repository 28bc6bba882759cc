"""MLX. Decoders are ``mlx-lm``'s own models."""

import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from edgekit.blocks import Attention, LayerNorm, Linear, Siglip, apply_blocks
from edgekit.bundle.manifest import Part
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.engines.engine import Engine, FailingAs
from edgekit.errors import BundleError, EdgekitError


def library() -> Any:
    need("mlx_lm.utils", "mlx")
    return need("mlx.core", "mlx")


def open_mlx(folder: Path, part: Part, *, threads: int) -> Engine:
    return (_Decoder if part.is_stateful else _Encoder)(folder, part)


class _OnMlx:
    def __init__(self) -> None:
        self._mx = mx = library()
        self.processor = "gpu" if mx.default_device() == mx.gpu else "cpu"

    def _array(self, values: Any) -> Array:
        with FailingAs(EdgekitError, "MLX failed"):
            self._mx.eval(floats := values.astype(self._mx.float32))
        return np.array(floats)


class _Decoder(_OnMlx):
    def __init__(self, folder: Path, part: Part) -> None:
        super().__init__()
        home = (folder / part.files[0]).parent
        if unlisted := set(home.glob("model*.safetensors")) - {folder / f for f in part.files}:
            raise BundleError(f"mlx-lm would read {min(unlisted)}, which is not of this bundle.")
        self._model, _ = need("mlx_lm.utils", "mlx").load_model(home, trust_remote_code=False)
        self._caches = self._empty_caches()

    def _empty_caches(self) -> list[Any]:
        """A window's own cache cannot go back once it has slid, so each layer keeps every token."""
        kinds = need("mlx_lm.models.cache", "mlx")
        made = kinds.make_prompt_cache(self._model)
        return [kinds.KVCache() if isinstance(c, kinds.RotatingKVCache) else c for c in made]

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        first, unwanted = int(inputs["first_slot"][0]), int(inputs["logit_rows"][0])
        if first == 0:  # A recurrent state can go back only to here.
            self._caches = self._empty_caches()
        for cache in (cache for cache in self._caches if cache.is_trimmable()):
            cache.trim(cache.offset - first)
        given = inputs["embeddings" if "embeddings" in inputs else "token_ids"]
        if unwanted:  # MLX computes only what is asked for, which leaves out these tokens' logits.
            self._logits(given[:unwanted])
        return {"logits": self._array(self._logits(given[unwanted:])[0])}

    def _logits(self, given: Array) -> Any:
        values = self._mx.array(given[None])
        if given.ndim == 1:
            return self._model(values, cache=self._caches)
        embeddings = values.astype(self._model.model.norm.weight.dtype)
        return self._model(None, cache=self._caches, input_embeddings=embeddings)


class _Encoder(_OnMlx):
    """``mlx-lm`` has no picture encoder, so this runs edgekit's blocks, and is their ``Ops``."""

    add = staticmethod(operator.add)

    def __init__(self, folder: Path, part: Part) -> None:
        super().__init__()
        self._part, self._weights = part, self._mx.load(str(folder / part.files[0]))
        encoder = Siglip(
            tile_size=int(part.inputs[0].shape[2]),
            patch_size=int(part.settings["patch"]),
            hidden_size=len(self._weights["norms.0.weight"]),
            inner_size=len(self._weights["encoder.0.up.bias"]),
            epsilon=float(part.settings["epsilon"]),
            token_size=int(part.outputs[0].shape[1]),
            **{key: int(part.settings[key]) for key in ("heads", "layers", "shuffle")},
        )
        self._blocks = list(encoder.blocks())

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        tile = self._mx.array(inputs[self._part.inputs[0].name], self._mx.float16)
        return {self._part.outputs[0].name: self._array(apply_blocks(self._blocks, self, tile))}

    def linear(self, x: Any, linear: Linear) -> Any:
        names = (f"{linear.name}.{kind}" for kind in ("weight", "scales", "biases", "bias"))
        weight, scales, biases, bias = map(self._weights.get, names)
        if scales is None:
            x = x @ weight.T
        else:
            width = linear.inputs
            grid = {"group_size": width // scales.shape[1], "bits": 32 * weight.shape[1] // width}
            x = self._mx.quantized_matmul(x, weight, scales, biases, **grid)
        return x if bias is None else x + bias

    def project(self, x: Any, linear: Linear) -> Any:
        return self.linear(x, linear).split(len(linear.widths), axis=-1)

    def layer_norm(self, x: Any, norm: LayerNorm) -> Any:
        gain, bias = (self._weights[f"{norm.name}.{kind}"] for kind in ("weight", "bias"))
        return self._mx.fast.layer_norm(x, gain, bias, norm.epsilon)

    def activate(self, x: Any, activation: Literal["gelu_tanh"]) -> Any:
        return need("mlx.nn", "mlx").gelu_approx(x)

    def split_heads(self, x: Any, heads: int, head_dim: int) -> Any:
        return x.reshape(1, -1, heads, head_dim).swapaxes(1, 2)

    def attend(self, queries: Any, keys: Any, values: Any, attention: Attention) -> Any:
        fused = self._mx.fast.scaled_dot_product_attention
        mixed = fused(queries, keys, values, scale=attention.scale)
        return mixed[0].swapaxes(0, 1).flatten(1)

    def crop(self, tile: Any, side: int) -> Any:
        return tile[..., :side, :side]

    def regroup(self, x: Any, shape: Sequence[int], order: Sequence[int], rows: int) -> Any:
        return x.reshape(shape).transpose(order).reshape(rows, -1)
