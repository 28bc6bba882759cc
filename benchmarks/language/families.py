"""Each kind of language model on the engine, against a Llama of the same width and depth.

    python -m benchmarks.language.families

The weights are seeded, and in `w8`. Families differ in their weights' number, so speeds are counted
in the weights that a token meets in a second.
"""

import warnings
from math import prod
from pathlib import Path
from typing import Any

import click

from benchmarks.harness.bundles import WORK, seeded_bundles
from benchmarks.harness.timing import Workload, interleaved, ratio
from edgekit.bundle.folder import Bundle, open_bundle
from edgekit.common.host import cpu_name
from edgekit.llm.loading import open_decoder

_LAYERS, _EXPERTS, _CHOSEN = 4, 16, 4
_SIZES = {
    "vocab_size": 49_152,
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "max_position_embeddings": 4096,
    "initializer_range": 0.02,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_GEMMA = {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256}
_MAMBA = {"mamba_n_heads": 32, "mamba_d_head": 64, "mamba_d_state": 128}


def _three_of(kind: str, last: str = "full_attention") -> dict[str, list[str]]:
    return {"layer_types": [kind] * (_LAYERS - 1) + [last]}


#: Mistral, Ministral, Granite and SmolLM3 run the same instructions as Llama.
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 128, "num_attention_heads": 8},
    "phi3": {"head_dim": 96, "hidden_size": 960, "num_attention_heads": 10}
    | {"num_key_value_heads": 10},
    "gemma2": _GEMMA,
    "gemma3_text": _GEMMA | _three_of("sliding_attention") | {"sliding_window": 512},
    "gemma4_text": _GEMMA | _three_of("sliding_attention") | {"vocab_size_per_layer_input": 49_152},
    "bitnet": {},
    "lfm2": _three_of("conv"),
    "lfm2_moe": _three_of("conv")
    | {"num_dense_layers": 1, "num_experts": _EXPERTS, "moe_intermediate_size": 704},
    "qwen3_5_text": _three_of("linear_attention") | {"linear_num_value_heads": 16},
    "mamba2": {"num_heads": 32, "n_groups": 1}
    | dict.fromkeys(("intermediate_size", "num_attention_heads", "num_key_value_heads")),
    "granitemoehybrid": _MAMBA
    | _three_of("mamba", "attention")
    | {"num_local_experts": _EXPERTS, "num_experts_per_tok": _CHOSEN, "intermediate_size": 512},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 2048},
}
_WORKLOADS = Workload(40), Workload(1500), Workload(300, 32)


def _shape(family: str) -> dict[str, Any]:
    """A size of ``None`` is one that the family does not have."""
    sizes = {"model_type": family, **_SIZES, **_FAMILIES[family]}
    return {key: size for key, size in sizes.items() if size is not None}


def _weights_met(bundle: Bundle, workload: Workload) -> float:
    """Prefill runs the head for one token only."""
    layers = [layer for layer in bundle.manifest.layers if layer.name.startswith("layers.")]
    met = sum(
        prod(layer.shape) * (_CHOSEN / _EXPERTS if "experts" in layer.name else 1)
        for layer in layers
    )
    head = bundle.decoder.text.vocab_size * bundle.decoder.text.hidden_size
    return met + head / (1 if workload.decoded_tokens else workload.prompt_tokens)


def _speeds(pair: dict[str, Bundle], workload: Workload, rounds: int) -> str:
    sessions = {side: open_decoder(pair[side].decoder, threads=2, context=2048) for side in pair}
    rates = interleaved(sessions, workload.tokens_per_s, rounds)
    return ratio(*([r * _weights_met(pair[side], workload) for r in rates[side]] for side in pair))


@click.command(help=__doc__)
@click.argument("families", nargs=-1, type=click.Choice(list(_FAMILIES)))
@click.option("--work", default=WORK, type=click.Path(path_type=Path))
@click.option("--rounds", default=7)
def main(families: list[str], work: Path, rounds: int) -> None:
    warnings.simplefilter("ignore")
    bundles = {
        name: open_bundle(*seeded_bundles(name, _shape(name), work, "cpu"))
        for name in ("llama", *(families or _FAMILIES))
    }
    llama = bundles.pop("llama")
    click.echo(f"{cpu_name()}\n\n| Family | Prefill of 40 | Of 1,500 | Decode |\n{'|---' * 4}|")
    for name, bundle in bundles.items():
        cells = (_speeds({name: bundle, "llama": llama}, each, rounds) for each in _WORKLOADS)
        click.echo(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
