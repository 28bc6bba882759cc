"""edgekit against llama.cpp on SmolLM2: size, quality, speed and the time to load.

The table `runners` has LiteRT-LM, ExecuTorch and ONNX Runtime GenAI. Their exports take an hour.

    python -m benchmarks.language.llm_cpu --data wikitext2-test.txt
    python -m benchmarks.language.llm_cpu --data wikitext2-test.txt --model smollm2-1.7b --rounds 3
    python -m benchmarks.language.llm_cpu runners --data wikitext2-test.txt --rounds 7

Run it on an idle machine. Bundles and GGUF files are kept in the work folder and used again.
To compare on AVX2 where the CPU has more, set EDGEKIT_KERNELS=avx2, and build llama-cpp-python with
CMAKE_ARGS="-DGGML_NATIVE=OFF -DGGML_AVX2=ON".
"""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np

import edgekit
from benchmarks.harness.scoring import quality_of, scored_windows
from benchmarks.harness.timing import Workload, interleaved, ratio, settle
from benchmarks.peers import llama_cpp as llama_cpp_peer
from benchmarks.peers.llama_cpp import CONTEXT, PeerSettings, open_peer
from benchmarks.peers.vendor_exports import EXPORTERS
from benchmarks.peers.vendor_runners import print_runners
from edgekit.binding.library import kernels_in_use
from edgekit.bundle.folder import open_bundle
from edgekit.common.arrays import Array
from edgekit.common.host import cpu_name
from edgekit.llm.loading import open_decoder
from edgekit.llm.session import Session
from edgekit_zoo.text.checkpoint import Checkpoint, open_checkpoint

MODEL = "smollm2-135m"
#: By model, our quantizations and their peers. Of several peers, the faster one counts.
PEERS = {
    MODEL: {"w8": ["Q8_0"], "w8a8": ["Q8_0"], "w4": ["Q4_0", "Q4_K_M"]},
    "smollm2-1.7b": {"w8": ["Q8_0"], "w4": ["Q4_K_M"]},
}
WORKLOADS = {
    "Prefill": Workload(prompt_tokens=512),
    "Decode": Workload(prompt_tokens=1, decoded_tokens=128),
    "Decode after 2,000": Workload(prompt_tokens=2000, decoded_tokens=64),
}
PEER_SETTINGS = (
    PeerSettings(flash_attention=True, micro_batch=512, cache_type="F16"),
    PeerSettings(flash_attention=False, micro_batch=128, cache_type="F16"),
    PeerSettings(flash_attention=True, micro_batch=128, cache_type="F16"),
    PeerSettings(flash_attention=False, micro_batch=512, cache_type="F32"),
)


@dataclass(frozen=True)
class Contest:
    peers: dict[str, list[str]]
    #: Our bundles by their quantization, and the peer's files by their kind.
    paths: dict[str, Path]
    threads: int
    rounds: int

    def open(self, name: str, settings: PeerSettings = PEER_SETTINGS[0]) -> Session:
        if name not in self.peers:
            return open_peer(self.paths[name], self.threads, settings)
        model = open_bundle(self.paths[name]).decoder
        return open_decoder(model, threads=self.threads, context=CONTEXT)

    def size_bytes(self, name: str) -> int:
        path = self.paths[name]
        return open_bundle(path).size_bytes if name in self.peers else path.stat().st_size

    def fastest(self, name: str, workload: Workload) -> Session:
        """Gives the peer its best settings for this workload."""
        if name in self.peers:
            return self.open(name)
        tried = {str(settings): self.open(name, settings) for settings in PEER_SETTINGS}
        rates = interleaved(tried, workload.tokens_per_s, rounds=3)
        best = max(rates, key=lambda settings: median(rates[settings]))
        click.echo(f"{name}, {workload}: {best}", err=True)
        return tried[best]


def _prepare(model: str, checkpoint: Checkpoint, work: Path) -> dict[str, Path]:
    """Returns the files in an order in which each of ours is next to its peers."""
    work.mkdir(parents=True, exist_ok=True)
    paths, floats = dict[str, Path](), work / "F32.gguf"
    for quant, kinds in PEERS[model].items():
        paths |= {quant: work / quant} | {kind: work / f"{kind}.gguf" for kind in kinds}
        if not paths[quant].exists():
            edgekit.convert(model, output=paths[quant], quant=quant)
        for kind in (kind for kind in kinds if not paths[kind].exists()):
            if not floats.exists():
                llama_cpp_peer.write_gguf(checkpoint, floats)
            llama_cpp_peer.quantize(floats, paths[kind], kind)
    floats.unlink(missing_ok=True)
    return paths


def _print_quality(contest: Contest, checkpoint: Checkpoint, data: Path) -> None:
    windows = scored_windows(checkpoint, data)
    click.echo("| Model | MB | Perplexity | KL | Top-1 agreement |\n|---|---|---|---|---|")
    for name in contest.paths:
        quality = quality_of(contest.open(name), windows)
        title = f"edgekit `{name}`" if name in contest.peers else f"llama.cpp {name}"
        click.echo(
            f"| {title} | {contest.size_bytes(name) / 1e6:,.1f} "
            f"| {quality.perplexity:.3f} | {quality.kl:.4f} | {quality.top1_agreement:.1%} |"
        )


def _plain_read_per_s(size_bytes: int, threads: int) -> float:
    """Times libc's search for a byte that is not there, in one run of memory for each thread."""
    shares = np.array_split(np.ones(size_bytes, np.uint8), threads)
    search = ctypes.CDLL(None).memchr
    search.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
    passes = max(10**10 // size_bytes, 1)

    def read(share: Array) -> None:
        for _ in range(passes):
            search(share.ctypes.data, 0, share.size)

    settle()
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(read, shares))
        return passes * size_bytes / (time.perf_counter() - start)


def _print_speed(contest: Contest) -> None:
    rates = {}
    for title, workload in WORKLOADS.items():
        sessions = {name: contest.fastest(name, workload) for name in contest.paths}
        rates[title] = interleaved(sessions, workload.tokens_per_s, contest.rounds)
    columns = "Ours", *WORKLOADS, "GB/s in decode, and in a plain read"
    click.echo(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for quant, kinds in contest.peers.items():
        cells = []
        for rate in rates.values():
            theirs, kind = max((median(rate[kind]), kind) for kind in kinds)
            speeds = f"{median(rate[quant]):,.1f} / {theirs:,.1f} of {kind}"
            cells.append(f"{ratio(rate[quant], rate[kind])}; {speeds}")
        size = (contest.paths[quant] / "decoder.program").stat().st_size
        plain = median(_plain_read_per_s(size, contest.threads) for _ in range(3))
        read = f"{median(rates['Decode'][quant]) * size / 1e9:.1f}, {plain / 1e9:.1f}"
        click.echo(f"| `{quant}` | {' | '.join(cells)} | {read} |")


def _print_loading(contest: Contest) -> None:
    def ours(path: Path) -> float:
        start = time.perf_counter()
        model = edgekit.load(path, threads=contest.threads)  # noqa: F841 (closing is not timed)
        return time.perf_counter() - start

    loaders: dict[str, Callable[[], float]] = {
        name: partial(ours, path)
        if name in contest.peers
        else partial(llama_cpp_peer.load_s, path, contest.threads)
        for name, path in contest.paths.items()
    }
    times = interleaved(loaders, lambda load: load(), contest.rounds)
    click.echo("Load, in ms: " + ", ".join(f"{n} {1000 * median(s):.0f}" for n, s in times.items()))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("tables", nargs=-1, type=click.Choice(["quality", "speed", "runners"]))
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", default=MODEL, type=click.Choice(list(PEERS)))
@click.option("--work", default="bundles/benchmark", type=click.Path(path_type=Path))
@click.option("--threads", default=2)
@click.option("--rounds", default=31, type=click.IntRange(2))
@click.option(
    "--runner",
    "runners",
    multiple=True,
    default=list(EXPORTERS),
    type=click.Choice(list(EXPORTERS)),
)
def main(
    tables: list[str],
    data: Path,
    model: str,
    work: Path,
    threads: int,
    rounds: int,
    runners: list[str],
) -> None:
    checkpoint = open_checkpoint(model)
    contest = Contest(PEERS[model], _prepare(model, checkpoint, work / model), threads, rounds)
    click.echo(f"{cpu_name()}, {threads} threads, {kernels_in_use()} kernels")
    click.echo(f"{llama_cpp_peer.version()}\n")
    if not tables or "quality" in tables:
        _print_quality(contest, checkpoint, data)
        click.echo()
    if not tables or "speed" in tables:
        _print_speed(contest)
        _print_loading(contest)
    if "runners" in tables:
        windows = scored_windows(checkpoint, data)
        print_runners(checkpoint.source.name, work / model, runners, windows, threads, rounds)


if __name__ == "__main__":
    main()
