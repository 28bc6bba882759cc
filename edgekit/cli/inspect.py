from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgekit.cli.command import Command, print_json
from edgekit.errors import InputError

if TYPE_CHECKING:
    from edgekit.bundle.folder import Bundle
    from edgekit.bundle.manifest import LayerRecord, Manifest, Part, Source, Text
    from edgekit.llm.memory import Memory

_PLACEMENT = {"processor", "ops", "partitions", "ops_outside", "estimates"}


@click.command(cls=Command)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--layers", is_flag=True, help="List each matrix's storage and outliers.")
@click.option("--parts", is_flag=True, help="List each part and its processor.")
@click.option("--context", type=click.IntRange(2), help="Predict memory for this many tokens.")
def inspect(bundle: Path, layers: bool, parts: bool, context: int | None, as_json: bool) -> None:
    """Check a bundle's hashes and describe it."""
    from edgekit.bundle.folder import open_bundle
    from edgekit.cli.terminal import print_table
    from edgekit.llm.memory import predict_memory

    opened = open_bundle(bundle)
    manifest, memory = opened.manifest, None
    if manifest.text or context:
        text = opened.decoder.text
        if context and context > text.max_context_length:
            raise InputError(f"This model's context is at most {text.max_context_length} tokens.")
        memory = predict_memory(opened, context or text.context_length)
    if as_json:
        placement = [
            {"part": part.name, **part.model_dump(include=_PLACEMENT)} for part in manifest.parts
        ]
        print_json(
            {
                "bundle": str(bundle),
                "size_bytes": opened.size_bytes,
                "placement": placement,
                "predicted_memory": memory and vars(memory),
                **manifest.model_dump(mode="json"),
            }
        )
        return
    print_table([*_summary(opened), *([_memory_row(memory)] if memory else [])])
    if layers:
        click.echo()
        print_table(
            (
                (
                    layer.name,
                    "{} x {}".format(*layer.shape),
                    _storage(layer),
                    len(layer.hot_channels),
                    "" if layer.outlier_ratio is None else f"{layer.outlier_ratio:,.1f}",
                )
                for layer in manifest.layers
            ),
            header=("Layer", "Shape", "Stored as", "Hot channels", "Largest input / range"),
        )
    if parts:
        click.echo()
        print_table(
            ((p.name, p.processor, ", ".join(p.ops)) for p in manifest.parts),
            header=("Part", "Processor", "Operators"),
        )


def _summary(bundle: "Bundle") -> list[tuple[str, str]]:
    from edgekit.cli.terminal import megabytes, verification_rows

    manifest = bundle.manifest
    kinds = Counter(map(_storage, manifest.layers))
    hot = [len(layer.hot_channels) for layer in manifest.layers if layer.hot_channels]
    places = Counter((p.processor, p.runtime, p.min_runtime_version) for p in manifest.parts)
    return [
        ("Source", _origin(manifest.source)),
        ("Licence", manifest.source.license or "not stated"),
        ("Target", f"{manifest.target}, {manifest.quant}"),
        ("Files", f"{len(manifest.files)}, {megabytes(bundle.size_bytes)}, all hashes match"),
        *(_text_rows(manifest.text) if manifest.text else _graph_rows(manifest)),
        ("Matrices", "\n".join(f"{count} as {kind}" for kind, count in kinds.most_common())),
        *([("Hot channels", f"{sum(hot):,} in {len(hot)} matrices")] if hot else []),
        *(
            (
                "Runs" if processor == "auto" else f"On the {processor}",
                f"{count} of the parts, for {runtime} {version} or later",
            )
            for (processor, runtime, version), count in places.items()
        ),
        *(row for part in manifest.parts for row in _placement_rows(part)),
        *verification_rows(manifest.verification),
    ]


def _memory_row(memory: "Memory") -> tuple[str, str]:
    from edgekit.cli.terminal import megabytes
    from edgekit.llm.memory import UNPREDICTED

    cache = f"{megabytes(memory.kv_cache_bytes)} of KV cache for {memory.context:,} tokens"
    if memory.peak_bytes is None:
        return "Predicted memory", f"{cache}. As for the peak, {UNPREDICTED}."
    return "Predicted memory", f"{memory.peak_bytes / 1e6:,.0f} MB at its peak, with {cache}"


def _placement_rows(part: "Part") -> Iterator[tuple[str, str]]:
    if part.partitions is not None:
        yield "Partitions", str(part.partitions)
    if part.ops_outside is not None:
        named = ", ".join(f"{count} {kind}" for kind, count in part.ops_outside.items())
        yield "Left outside", named or "no operator"
    for name, figure in part.estimates.items():
        yield "Estimate", f"{name} {figure:,.10g}"


def _text_rows(text: "Text") -> Iterator[tuple[str, str]]:
    yield "Context", f"{text.context_length:,} tokens, up to {text.max_context_length:,} on load"
    yield "KV cache", text.kv_cache.dtype
    chat = "template and portable format" if text.chat_format else "template only"
    yield "Chat", chat if text.chat_template else "none: plain text only"
    if tiling := text.tiling:
        tile = f"{tiling.tile_size} pixels and {tiling.tokens_per_tile} tokens"
        yield "Pictures", f"tiles of {tile}, {tiling.tiles} along the longer side"


def _graph_rows(manifest: "Manifest") -> Iterator[tuple[str, str]]:
    yield "Task", manifest.task
    for title, ports in (
        ("Input", manifest.parts[0].inputs),
        ("Output", manifest.parts[0].outputs),
    ):
        yield from ((title, f"{port.name}: {port.dtype} {port.shape}") for port in ports)
    if p := manifest.preprocess:
        steps = "{} {} x {}, {}; crop to {} x {}".format(p.fit, *p.resize, p.filter, *p.size)
        yield "Preprocessing", f"{steps}; {p.channels}, mean {p.mean}, std {p.std}"
    if classes := manifest.classes:
        names = f"{'; '.join(classes.labels[:3])}, …" if classes.labels else "without labels"
        yield "Classes", f"{classes.count}: {names}"


def _origin(source: "Source") -> str:
    name = source.name + (f" at {source.revision[:10]}" if source.revision else "")
    if source.base:
        return f"{name}, merged into {_origin(source.base)}"
    return f"{name} ({source.architecture}){', with random weights' * source.random_weights}"


def _storage(layer: "LayerRecord") -> str:
    if layer.bits >= 16:
        return f"float{layer.bits}"
    if layer.block_size is None:
        static = ", with a static activation scale" if layer.activation_scale else ""
        if layer.activation_bits:
            static = f", with static {layer.activation_bits}-bit activations"
        return f"{layer.bits} bits per row{static}"
    padded = f", padded by {layer.padding}" if layer.padding else ""
    return f"{layer.bits} bits in blocks of {layer.block_size}{padded}"
