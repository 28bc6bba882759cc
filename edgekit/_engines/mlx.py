"""MLX. Decoders are ``mlx-lm``'s own models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.manifest import Part
from edgekit._engines.graph import FailingAs, Graph
from edgekit._errors import BundleError, EdgekitError
from edgekit._extras import need


def open_mlx(folder: Path, part: Part, *, threads: int, shared: bool = False) -> Graph:
    return (_Decoder if part.is_stateful else _Encoder)(folder, part)


class _OnMlx:
    def __init__(self) -> None:
        self._mx = mx = need("mlx.core", "mlx")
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
        model, _ = need("mlx_lm.utils", "mlx").load_model(home, trust_remote_code=False)
        self._body = model.model
        self._head = model.lm_head if "lm_head" in model else model.model.embed_tokens.as_linear
        self._caches = need("mlx_lm.models.cache", "mlx").make_prompt_cache(model)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        mx, first = self._mx, int(inputs["first_slot"][0])
        for cache in self._caches:
            cache.trim(cache.offset - first)
        if "embeddings" in inputs:
            given = mx.array(inputs["embeddings"][None]).astype(self._body.norm.weight.dtype)
            hidden = self._body(None, self._caches, given)
        else:
            hidden = self._body(mx.array(inputs["token_ids"][None]), self._caches)
        return {"logits": self._array(self._head(hidden[0, int(inputs["logit_rows"][0]) :]))}


class _Encoder(_OnMlx):
    """SigLIP and its connector, which ``mlx-lm`` does not have."""

    def __init__(self, folder: Path, part: Part) -> None:
        super().__init__()
        self._part, self._weights = part, self._mx.load(str(folder / part.files[0]))
        self._sizes = {key: int(part.settings[key]) for key in ("patch", "heads", "shuffle")}
        self._layers, self._epsilon = int(part.settings["layers"]), float(part.settings["epsilon"])

    def _linear(self, name: str, values: Any) -> Any:
        weight, scales, biases, bias = (
            self._weights.get(f"{name}.{kind}") for kind in ("weight", "scales", "biases", "bias")
        )
        if scales is None:
            values = values @ weight.T
        else:
            width = values.shape[-1]
            grid = {"group_size": width // scales.shape[1], "bits": 32 * weight.shape[1] // width}
            values = self._mx.quantized_matmul(values, weight, scales, biases, **grid)
        return values if bias is None else values + bias

    def _norm(self, index: int, values: Any) -> Any:
        gain, bias = (self._weights[f"norms.{index}.{kind}"] for kind in ("weight", "bias"))
        return self._mx.fast.layer_norm(values, gain, bias, self._epsilon)

    def compute(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        mx, (patch, heads, shuffle) = self._mx, self._sizes.values()
        gelu = need("mlx.nn", "mlx").gelu_approx
        tile = mx.array(inputs[self._part.inputs[0].name][0], mx.float16)
        side = tile.shape[1] // patch
        cells = tile[:, : side * patch, : side * patch].reshape(3, side, patch, side, patch)
        hidden = self._linear(
            "encoder.patches", cells.transpose(1, 3, 0, 2, 4).reshape(side**2, -1)
        )
        for layer in range(self._layers):
            qkv = self._linear(f"encoder.{layer}.qkv", self._norm(2 * layer, hidden))
            q, k, v = qkv.reshape(1, side**2, 3, heads, -1).transpose(2, 0, 3, 1, 4)
            mixed = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5)
            hidden += self._linear(f"encoder.{layer}.out", mixed[0].swapaxes(0, 1).flatten(1))
            inner = gelu(self._linear(f"encoder.{layer}.up", self._norm(2 * layer + 1, hidden)))
            hidden += self._linear(f"encoder.{layer}.down", inner)
        across = side // shuffle
        rows = self._norm(2 * self._layers, hidden).reshape(across, shuffle, across, -1)
        tokens = self._linear("connector", rows.swapaxes(1, 2).reshape(across**2, -1))
        return {self._part.outputs[0].name: self._array(tokens)}
