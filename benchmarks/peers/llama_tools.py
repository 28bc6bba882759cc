"""llama.cpp, or a fork of it, through the programs that lie beside its ``llama-bench``."""

import json
import re
import socket
import subprocess
import time
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from subprocess import DEVNULL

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
DRAFT_SETTINGS = tuple(f"-rtr -ctk q8_0 --spec-type draft:n_max={n},p_min=0" for n in (2, 3))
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

    def drafted_tokens_per_s(
        self, file: Path, draft: Path, flags: str, prompts: list[str], tokens: int
    ) -> float:
        """Returns the rate of greedy decode in its server, as that reports it."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        given = "-m", file, "-md", draft, "-t", self.threads, "-c", 1024, "--port", port
        command = list(map(str, (self._program("server"), *given, *flags.split())))
        with subprocess.Popen(command, stdout=DEVNULL, stderr=DEVNULL) as server:
            try:
                while server.poll() is None and not _is_ready(port):
                    time.sleep(0.2)
                if server.poll() is not None:
                    return 0
                timings = [_chat(port, prompt, tokens) for prompt in prompts]
            finally:
                server.kill()
        count, ms = (sum(each[key] for each in timings) for key in ("predicted_n", "predicted_ms"))
        return 1e3 * count / ms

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


def _is_ready(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False


def _chat(port: int, prompt: str, tokens: int) -> dict[str, float]:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": tokens}
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/chat/completions", json.dumps(body | {"temperature": 0}))
    timings: dict[str, float] = json.load(connection.getresponse())["timings"]
    return timings
