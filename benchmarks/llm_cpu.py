"""edgekit against llama.cpp on SmolLM2-135M: size, quality and speed.

    python -m benchmarks.llm_cpu --data wikitext2-test.txt

Run it on an idle machine. Bundles and GGUF files are kept in the work folder and used again.
"""

from pathlib import Path
from statistics import median

import click

import edgekit
from benchmarks import llama_cpp_peer
from benchmarks.llama_cpp_peer import LlamaCppDecoder, PeerSettings
from benchmarks.scoring import quality_of, scored_windows
from benchmarks.timing import Workload, interleaved, ratio
from edgekit.bundle.folder import open_bundle
from edgekit.common.host import cpu_name
from edgekit.llm.decoders.chunked import Decoder
from edgekit.llm.loading import open_decoder
from edgekit_zoo.checkpoints.checkpoint import Checkpoint, open_checkpoint

MODEL = "smollm2-135m"
PEER_OF = {"w8": "Q8_0", "w8a8": "Q8_0", "w4": "Q4_K_M"}
WORKLOADS = {
    "Prefill": Workload(prompt_tokens=512),
    "Decode": Workload(prompt_tokens=1, decoded_tokens=128),
    "Decode after 512": Workload(prompt_tokens=512, decoded_tokens=64),
}
PEER_SETTINGS = (
    PeerSettings(flash_attention=True, micro_batch=512, cache_type="F16"),
    PeerSettings(flash_attention=True, micro_batch=128, cache_type="F16"),
    PeerSettings(flash_attention=False, micro_batch=128, cache_type="F16"),
    PeerSettings(flash_attention=False, micro_batch=512, cache_type="F32"),
)


def _prepare(checkpoint: Checkpoint, work: Path) -> dict[str, Path]:
    work.mkdir(parents=True, exist_ok=True)
    paths = {quant: work / quant for quant in ("f32", *PEER_OF)}
    for quant, path in paths.items():
        if not path.exists():
            click.echo(f"Converting {quant}", err=True)
            edgekit.convert(MODEL, output=path, quant=quant)
    peers = {kind: work / f"{kind}.gguf" for kind in ("F32", *PEER_OF.values())}
    if not all(path.exists() for path in peers.values()):
        llama_cpp_peer.write_gguf(checkpoint, peers["F32"])
        for kind in set(PEER_OF.values()):
            llama_cpp_peer.quantize(peers["F32"], peers[kind], kind)
    return paths | peers


def _open(path: Path, threads: int, settings: PeerSettings = PEER_SETTINGS[0]) -> Decoder:
    if path.suffix == ".gguf":
        return LlamaCppDecoder(path, threads, settings)
    return open_decoder(open_bundle(path).decoder, threads=threads)


def _print_quality(
    checkpoint: Checkpoint, paths: dict[str, Path], data: Path, threads: int
) -> None:
    windows = scored_windows(checkpoint, data)
    click.echo("| Model | MB | Perplexity | KL | Top-1 agreement |\n|---|---|---|---|---|")
    for name, path in paths.items():
        quality = quality_of(_open(path, threads), windows)
        ours = path.is_dir()
        size = open_bundle(path).size_bytes if ours else path.stat().st_size
        click.echo(
            f"| {f'edgekit `{name}`' if ours else f'llama.cpp {name}'} | {size / 1e6:.1f} "
            f"| {quality.perplexity:.3f} | {quality.kl:.4f} | {quality.top1_agreement:.1%} |"
        )


def _fastest_peer(path: Path, threads: int, workload: Workload) -> Decoder:
    tried = {str(settings): _open(path, threads, settings) for settings in PEER_SETTINGS}
    rates = interleaved(tried, workload.tokens_per_s, rounds=3)
    best = max(rates, key=lambda name: median(rates[name]))
    click.echo(f"{path.stem}, {workload}: {best}", err=True)
    return tried[best]


def _print_speed(paths: dict[str, Path], threads: int, rounds: int) -> None:
    ours = {quant: _open(paths[quant], threads) for quant in PEER_OF}
    rates = []
    for workload in WORKLOADS.values():
        kinds = dict.fromkeys(PEER_OF.values())
        every = ours | {kind: _fastest_peer(paths[kind], threads, workload) for kind in kinds}
        order = ("w8", "Q8_0", "w8a8", "Q4_K_M", "w4")  # Each runs next to its peer.
        rates.append(
            interleaved({name: every[name] for name in order}, workload.tokens_per_s, rounds)
        )
    click.echo(f"| Ours | Peer | {' | '.join(WORKLOADS)} |\n|---|---|{'---|' * len(WORKLOADS)}")
    for quant, kind in PEER_OF.items():
        cells = (
            f"{ratio(rate[quant], rate[kind])}; "
            f"{median(rate[quant]):,.0f} / {median(rate[kind]):,.0f}"
            for rate in rates
        )
        click.echo(f"| `{quant}` | {kind} | {' | '.join(cells)} |")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--work", default="bundles/benchmark", type=click.Path(path_type=Path))
@click.option("--threads", default=2)
@click.option("--rounds", default=31, type=click.IntRange(2))
def main(data: Path, work: Path, threads: int, rounds: int) -> None:
    checkpoint = open_checkpoint(MODEL)
    paths = _prepare(checkpoint, work)
    click.echo(f"{cpu_name()}, {threads} threads, {llama_cpp_peer.version()}\n")
    _print_quality(checkpoint, paths, data, threads)
    click.echo()
    _print_speed(paths, threads, rounds)


if __name__ == "__main__":
    main()
