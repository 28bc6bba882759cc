"""llama.cpp, or a fork of it, through the programs that lie beside its ``llama-bench``."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.timing import Workload

#: Each build is given the fastest of those that it knows. Only ik_llama.cpp has ``-rtr``.
SETTINGS = (
    "-fa 1 -rtr 1 -ctk q8_0",
    "-fa 1 -rtr 1 -ctk q8_0 -ctv q8_0",
    "-fa 1 -rtr 1 -ctk q8_0 -ub 128",
    "-fa 1 -rtr 1 -ctk bf16 -ctv bf16",
    "-fa 1 -rtr 1 -ctk bf16 -ctv bf16 -thp 1",
    "-fa 1 -rtr 1",
    "-fa 1",
    "-fa 0",
)
_WINDOWS = "-c", 512, "--chunks", 8


@dataclass(frozen=True)
class Peer:
    llama_bench: Path
    threads: int

    def tokens_per_s(self, file: Path, settings: str, workload: Workload) -> float:
        """Returns 0 if this build does not know the settings."""
        prompt = 0 if workload.decoded_tokens else workload.prompt_tokens
        sizes = "-p", prompt, "-n", workload.decoded_tokens, "-r", 1, "-o", "json"
        try:
            [test] = json.loads(self._run("bench", "-m", file, *sizes, *settings.split()).stdout)
        except subprocess.CalledProcessError:
            return 0
        return float(test["avg_ts"])

    def batched_tokens_per_s(self, file: Path, flags: str, clients: int, tokens: int) -> float:
        """Returns the rate of decode alone, with no server and no sampling."""
        sizes = "-c", 4096, "-npp", 48, "-ntg", tokens, "-npl", clients
        try:
            done = self._run("batched-bench", "-m", file, *sizes, *flags.split())
        except subprocess.CalledProcessError:
            return 0
        *_, row = re.findall(r"^\|[\d\s.|]+$", done.stdout + done.stderr, re.MULTILINE)
        return float(row.split("|")[8])

    def quantize(self, floats: Path, calibration: Path, output: Path, kind: str) -> None:
        """Below 8 bits it uses an importance matrix, which is kept beside the float file."""
        matrix = floats.with_suffix(".imatrix")
        if kind != "Q8_0" and not matrix.exists():
            self._run("imatrix", "-m", floats, "-f", calibration, "--chunks", 16, "-o", matrix)
        weighing = () if kind == "Q8_0" else ("--imatrix", matrix)
        command = self._program("quantize"), *weighing, floats, output.absolute(), kind
        subprocess.run(list(map(str, command)), capture_output=True, check=True)

    def kl(self, floats: Path, data: Path, file: Path) -> float:
        """Scores a file against the float file's logits, which are kept beside that."""
        logits = floats.with_suffix(".logits")
        base = "--kl-divergence-base", logits
        if not logits.exists():
            self._run("perplexity", "-m", floats, "-f", data, *_WINDOWS, *base)
        done = self._run("perplexity", "-m", file, *_WINDOWS, *base, "--kl-divergence")
        return float(re.findall(r"Mean +KLD: +([\d.]+)", done.stdout + done.stderr)[0])

    def _program(self, name: str) -> Path:
        return self.llama_bench.with_name(f"llama-{name}")

    def _run(self, name: str, *arguments: object) -> "subprocess.CompletedProcess[str]":
        command = list(map(str, (self._program(name), "-t", self.threads, *arguments)))
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
