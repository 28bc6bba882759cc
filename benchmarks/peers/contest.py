"""Our bundles beside GGUF files in llama-cpp-python."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

import click

from benchmarks.harness.timing import Workload, interleaved
from benchmarks.peers.llama_cpp import CONTEXT, PeerSettings, open_peer
from edgekit.bundle.folder import open_bundle
from edgekit.llm.loading import open_decoder
from edgekit.llm.session import Session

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

    def fastest(self, name: str, workload: Workload) -> Session:
        """Gives the peer its best settings for this workload."""
        if name in self.peers:
            return self.open(name)
        tried = {str(settings): self.open(name, settings) for settings in PEER_SETTINGS}
        rates = interleaved(tried, workload.tokens_per_s, rounds=3)
        best = max(rates, key=lambda settings: median(rates[settings]))
        click.echo(f"{name}, {workload}: {best}", err=True)
        return tried[best]
