"""Several clients at once against ``edgekit serve``, on SmolLM2-135M.

    python -m benchmarks.language.serving

It gives all clients' tokens per second, and how long a stream pauses while a long prompt is read.
"""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import click

import edgekit
from benchmarks.harness.bundles import WORK, bundle_at
from benchmarks.harness.commands import EDGEKIT
from benchmarks.harness.timing import settle

_LONG_PROMPT = list(range(100, 2100))


@contextmanager
def server(bundle: Path, threads: int) -> Iterator[int]:
    """Serves a bundle, and yields the port."""
    command = [EDGEKIT, "serve", str(bundle), "--port", "0", "--threads", str(threads)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout is not None
            yield int(re.findall(rb":(\d+)/v1", process.stdout.readline())[0])
        finally:
            process.terminate()


def _streamed(port: int, route: str, **request: Any) -> tuple[list[float], int]:
    """Returns when each chunk came, and the tokens of the reply."""
    body = {"model": "", "stream": True, "stream_options": {"include_usage": True}, **request}
    connection = HTTPConnection("127.0.0.1", port)
    connection.request(
        "POST", f"/v1/{route}", json.dumps(body), {"content-type": "application/json"}
    )
    chunks = [(time.perf_counter(), line) for line in connection.getresponse() if line[6:7] == b"{"]
    connection.close()
    usage = json.loads(chunks[-1][1].removeprefix(b"data: "))["usage"]
    return [at_s for at_s, _ in chunks], usage["completion_tokens"]


def _chat(port: int, number: int, tokens: int) -> tuple[list[float], int]:
    messages = [{"role": "user", "content": f"Tell me a long story about the number {number}."}]
    return _streamed(
        port, "chat/completions", messages=messages, max_tokens=tokens, ignore_eos=True
    )


def served(bundle: Path, threads: int, clients: int, tokens: int) -> float:
    """Returns the new tokens per second of all clients, from the requests to the last chunk."""
    with server(bundle, threads) as port, ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda number: _chat(port, -number, 4), range(clients)))
        settle()
        start_s = time.perf_counter()
        replies = list(pool.map(lambda number: _chat(port, number + 1, tokens), range(clients)))
        return sum(count for _, count in replies) / (time.perf_counter() - start_s)


def _longest_pause_s(bundle: Path, threads: int) -> float:
    with server(bundle, threads) as port, ThreadPoolExecutor(1) as pool:
        talking = pool.submit(_chat, port, 1, 600)
        time.sleep(0.5)
        start_s = time.perf_counter()
        [*_, end_s], _ = _streamed(port, "completions", prompt=_LONG_PROMPT, max_tokens=1)
        times_s, _ = talking.result()
    assert times_s[0] < start_s < end_s < times_s[-1]
    return max(b - a for a, b in pairwise(times_s) if b > start_s and a < end_s)


def _chunk_s(model: edgekit.TextModel, chunk: int) -> float:
    """Times the long prompt's last chunk, which is its slowest."""
    model.reset()
    model.generate(_LONG_PROMPT[:-chunk], max_tokens=1)
    start_s = time.perf_counter()
    model.generate(_LONG_PROMPT, max_tokens=1)
    return time.perf_counter() - start_s


@click.command(help=__doc__)
@click.option("--work", default=WORK, type=click.Path(path_type=Path))
@click.option("--threads", default=2)
@click.option("--rounds", default=5)
def main(work: Path, threads: int, rounds: int) -> None:
    bundle = bundle_at(work, "smollm2-135m", "cpu", "w8")
    for clients in (1, 2, 4, 8, 16):
        rate = median(served(bundle, threads, clients, 128) for _ in range(rounds))
        click.echo(f"{clients} clients: {rate:,.0f} tokens/s")
    model = edgekit.load(bundle, threads=threads)
    pauses = [_longest_pause_s(bundle, threads) / _chunk_s(model, 128) for _ in range(rounds)]
    click.echo(f"The longest pause, in chunks: {median(pauses):.2f}, at most {max(pauses):.2f}")


if __name__ == "__main__":
    main()
