"""The blocks of a Llama-like config, under Llama's tensor names. Architectures combine them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from edgekit_zoo.blocks import (
    Activation,
    Attention,
    Branch,
    Experts,
    GatedMlp,
    Layer,
    Linear,
    Residual,
    RmsNorm,
    Router,
    StackedLinear,
)
from edgekit_zoo.blocks.experts import Sharing
from edgekit_zoo.checkpoints.config import Config
from edgekit_zoo.checkpoints.rope import read_rope, rope_settings
from edgekit_zoo.language_model import LanguageModel

MAX_LAYERS = 1024
MAX_HEAD_DIM = 4096
MAX_EXPERTS, MAX_CHOSEN = 1024, 64

_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "relu2": "relu2",
}

#: Earlier names of layer types.
_RENAMED = {"mamba": "linear_attention", "attention": "full_attention"}


def layer_indices(config: Config) -> range:
    if (layers := config.size("num_hidden_layers")) > MAX_LAYERS:
        config.refuse("num_hidden_layers", f"is above the limit of {MAX_LAYERS}")
    return range(layers)


def text_model_of(
    config: Config, model_type: str, describe: Callable[[Config], LanguageModel], *, tied: bool
) -> LanguageModel:
    """Describes the text model of a multimodal checkpoint. ``tied`` is the family's default."""
    text = config.inner("text_config", model_type=model_type)
    if text.get("model_type") != model_type:
        text.refuse("model_type")
    spec = describe(text)
    text.refuse_unread_arithmetic()
    return replace(spec, tied=config.flag("tie_word_embeddings", tied or spec.tied))


class Parts:
    def __init__(
        self,
        config: Config,
        *,
        rope: Mapping[str, Any] | None = None,
        rotary_share: float = 1.0,
        activation_key: str = "hidden_act",
        norm_offset: float = 0.0,
    ) -> None:
        """``rotary_share`` is the part of each head that gets rotary positions."""
        self._config, self._norm_offset = config, norm_offset
        self.hidden, self.inner = config.size("hidden_size"), config.size("intermediate_size")
        self._heads = heads = config.size("num_attention_heads")
        self._kv_heads = config.size("num_key_value_heads", heads)
        self.head_dim = config.size("head_dim", self.hidden // heads)
        if heads % self._kv_heads:
            config.refuse("num_key_value_heads", f"does not divide the {heads} attention heads")
        if self.head_dim > MAX_HEAD_DIM or self.head_dim % 2:
            config.refuse("head_dim", f"must be even and at most {MAX_HEAD_DIM}")
        self.indices = layer_indices(config)
        if (activation := str(config.get(activation_key, "silu"))) not in _ACTIVATIONS:
            config.refuse(activation_key, f"is not supported. These are: {', '.join(_ACTIVATIONS)}")
        self.activation = _ACTIVATIONS[activation]
        self.epsilon = config.number("rms_norm_eps", 1e-6)
        if config.number("partial_rotary_factor", rotary_share) != rotary_share:
            config.refuse("partial_rotary_factor")
        self._rope, self._max_context = read_rope(
            rope_settings(config, theta=10_000) if rope is None else rope,
            config.name,
            int(self.head_dim * rotary_share),
            config.size("max_position_embeddings", 2048),
        )

    def norm(self, index: int, role: str, module: str, size: int | None = None) -> RmsNorm:
        names = f"layers.{index}.{role}", f"model.layers.{index}.{module}"
        return RmsNorm(*names, size or self.hidden, self.epsilon, self._norm_offset)

    def linear(
        self, index: int, role: str, inputs: int, widths: Mapping[str, int], bias: bool = False
    ) -> Linear:
        """``widths`` has the number of outputs of each module that is stacked into the matrix."""
        modules = tuple(f"model.layers.{index}.{module}" for module in widths)
        return Linear(f"layers.{index}.{role}", modules, inputs, tuple(widths.values()), bias)

    def attention(
        self, index: int, *, qkv_bias: bool = False, out_bias: bool = False, **changes: Any
    ) -> Attention:
        """``changes`` are fields of the block in which it differs from Llama's."""
        queries, keys = self._heads * self.head_dim, self._kv_heads * self.head_dim
        widths = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
        qkv = self.linear(index, "qkv", self.hidden, widths, qkv_bias)
        out = self.linear(index, "out", queries, {"self_attn.o_proj": self.hidden}, out_bias)
        name, scale = f"layers.{index}.attention", self.head_dim**-0.5
        return replace(Attention(qkv, out, name, self.head_dim, scale, self._rope), **changes)

    def head_norms(self, index: int, suffix: str = "norm") -> dict[str, Any]:
        """Returns the ``changes`` that give an attention a norm on each head of queries and of
        keys.
        """
        return {
            f"{of}_norm": self.norm(index, f"{of}_norm", f"self_attn.{of}_{suffix}", self.head_dim)
            for of in "qk"
        }

    def mlp(
        self,
        index: int,
        bias: bool = False,
        modules: Sequence[str] = ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"),
    ) -> GatedMlp:
        stacked = dict.fromkeys(modules[:2], self.inner)
        gate_up = self.linear(index, "gate_up", self.hidden, stacked, bias)
        down = self.linear(index, "down", self.inner, {modules[2]: self.hidden}, bias)
        return GatedMlp(gate_up, down, self.activation)

    def router(self, index: int, module: str, experts_key: str, sharing: Sharing) -> Router:
        experts, chosen = self._config.size(experts_key), self._config.size("num_experts_per_tok")
        if not 1 < experts <= MAX_EXPERTS:
            self._config.refuse(experts_key, f"must be from 2 to {MAX_EXPERTS}")
        if chosen > (most := min(experts, MAX_CHOSEN)):
            self._config.refuse("num_experts_per_tok", f"must be at most {most}")
        return Router(f"model.layers.{index}.{module}", self.hidden, experts, chosen, sharing)

    def experts(
        self, index: int, router: Router, inner: int, modules: Sequence[Sequence[str]]
    ) -> Experts:
        """``modules`` has those of the reader, and those of the writer.

        A single module holds all experts. Otherwise they are in the order of the matrix's rows.
        """

        def linear(role: str, inputs: int, rows: tuple[int, ...], names: Sequence[str]) -> Linear:
            kind = StackedLinear if len(names) == 1 else Linear
            return kind(
                f"layers.{index}.experts.{role}",
                tuple(f"model.layers.{index}.{name}" for name in names),
                inputs,
                tuple(router.experts * each for each in rows),
                module_rows=rows[:1] * len(names),
                experts=router.experts,
            )

        reader = linear("gate_up", self.hidden, (inner, inner), modules[0])
        writer = linear("down", inner, (self.hidden,), modules[1])
        return Experts(reader, writer, self.activation, router=router)

    def layer(self, index: int, mixer: Branch, mlp: GatedMlp) -> Layer:
        return Layer(
            Residual(self.norm(index, "attention_norm", "input_layernorm"), mixer),
            Residual(self.norm(index, "mlp_norm", "post_attention_layernorm"), mlp),
        )

    def model(self, layer: Callable[[int], Layer], final_norm: str = "model.norm") -> LanguageModel:
        return LanguageModel(
            architecture=self._config.get("model_type"),
            vocab_size=self._config.size("vocab_size"),
            max_context=self._max_context,
            layers=tuple(map(layer, self.indices)),
            final_norm=RmsNorm("head", final_norm, self.hidden, self.epsilon, self._norm_offset),
            tied=self._config.flag("tie_word_embeddings"),
        )

    def layers_of_type(self, kind: str, default: Callable[[int], bool]) -> list[bool]:
        """Says, for each layer, whether it has this type in place of full attention."""
        kinds, known = self._config.get("layer_types"), ("full_attention", kind)
        if kinds is None:
            return list(map(default, self.indices))
        kinds = [_RENAMED.get(str(k), k) for k in kinds] if isinstance(kinds, list) else []
        if len(kinds) != len(self.indices) or any(given not in known for given in kinds):
            self._config.refuse("layer_types", f"must be {' or '.join(known)} for each layer")
        return [given == kind for given in kinds]
