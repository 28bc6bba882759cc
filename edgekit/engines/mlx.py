"""MLX. Decoders are ``mlx-lm``'s own models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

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
    """SigLIP and its connector to the decoder, as ``mlx-lm`` has no picture encoder."""

    def __init__(self, folder: Path, part: Part) -> None:
        super().__init__()
        self._part, self._weights = part, self._mx.load(str(folder / part.files[0]))
        self._patch, self._heads, self._layers, self._shuffle = (
            int(part.settings[key]) for key in ("patch", "heads", "layers", "shuffle")
        )
        self._epsilon = float(part.settings["epsilon"])

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        tile = self._mx.array(inputs[self._part.inputs[0].name], self._mx.float16)
        patch, shuffle = self._patch, self._shuffle
        side = tile.shape[2] // patch
        cells = tile[..., : side * patch, : side * patch].reshape(3, side, patch, side, patch)
        x = self._linear(cells.transpose(1, 3, 0, 2, 4).reshape(side**2, -1), "encoder.patches")
        for index in range(self._layers):
            x = x + self._attention(self._norm(x, 2 * index), f"encoder.{index}")
            x = x + self._mlp(self._norm(x, 2 * index + 1), f"encoder.{index}")
        across = side // shuffle
        squares = self._norm(x, 2 * self._layers).reshape(across, shuffle, across, -1)
        tokens = self._linear(squares.swapaxes(1, 2).reshape(across**2, -1), "connector")
        return {self._part.outputs[0].name: self._array(tokens)}

    def _attention(self, x: Any, layer: str) -> Any:
        queries, keys, values = (
            piece.reshape(1, len(x), self._heads, -1).swapaxes(1, 2)
            for piece in self._linear(x, f"{layer}.qkv").split(3, axis=-1)
        )
        fused = self._mx.fast.scaled_dot_product_attention
        mixed = fused(queries, keys, values, scale=queries.shape[-1] ** -0.5)
        return self._linear(mixed[0].swapaxes(0, 1).flatten(1), f"{layer}.out")

    def _mlp(self, x: Any, layer: str) -> Any:
        inner = need("mlx.nn", "mlx").gelu_approx(self._linear(x, f"{layer}.up"))
        return self._linear(inner, f"{layer}.down")

    def _norm(self, x: Any, number: int) -> Any:
        gain, bias = (self._weights[f"norms.{number}.{kind}"] for kind in ("weight", "bias"))
        return self._mx.fast.layer_norm(x, gain, bias, self._epsilon)

    def _linear(self, x: Any, name: str) -> Any:
        names = (f"{name}.{kind}" for kind in ("weight", "scales", "biases", "bias"))
        weight, scales, biases, bias = map(self._weights.get, names)
        if scales is None:
            x = x @ weight.T
        else:
            width = x.shape[-1]
            grid = {"group_size": width // scales.shape[1], "bits": 32 * weight.shape[1] // width}
            x = self._mx.quantized_matmul(x, weight, scales, biases, **grid)
        return x if bias is None else x + bias
