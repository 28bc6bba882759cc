"""The same work through Python, C, Kotlin and ``serve``, as speeds over Python's.

    python -m benchmarks.language.interfaces

It needs Rust, Gradle and JDK 17. C is the library that apps get, called through ctypes.
"""

import ctypes
import json
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from statistics import median
from subprocess import PIPE
from typing import Any, Protocol

import click

import edgekit
from benchmarks.devices.kotlin import JAVA, QUESTIONS, build_jars
from benchmarks.harness.bundles import WORK, bundle_at
from benchmarks.harness.timing import interleaved, ratio
from benchmarks.language.serving import server
from edgekit.binding.library import Options, checked
from edgekit.common.host import cpu_name
from edgekit.native.build import build_library

_THREADS = 2
_SCHEMA = {
    "type": "array",
    "minItems": 40,
    "items": {
        "type": "object",
        "properties": {"town": {"type": "string", "maxLength": 30}, "people": {"type": "integer"}},
        "required": ["town", "people"],
    },
}


class Interface(Protocol):
    def load(self, bundle: str) -> object: ...
    def chat(self, request: dict[str, Any]) -> object: ...
    def embed(self, texts: list[str]) -> object: ...


class InPython:
    def __init__(self, language: Path, embedding: Path) -> None:
        self.chat = edgekit.load(language, threads=_THREADS).chat
        self.embed = edgekit.load(embedding, threads=_THREADS).embed

    def load(self, bundle: str) -> None:
        edgekit.load(bundle, threads=_THREADS)


class InC:
    def __init__(self, library: Path, language: Path, embedding: Path) -> None:
        self._c = ctypes.CDLL(str(library.absolute()))
        self._language, self._embedding = self._open(str(language)), self._open(str(embedding))
        self._size = edgekit.load(embedding).size

    def _open(self, bundle: str) -> ctypes.c_void_p:
        model, options = ctypes.c_void_p(), Options(threads=_THREADS)
        self._call("open", bundle.encode(), ctypes.byref(options), ctypes.byref(model))
        return model

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._c, f"edgekit_{name}")
        checked(lambda *given: function(*given[:-1], ctypes.byref(given[-1])), *arguments)

    def load(self, bundle: str) -> None:
        self._c.edgekit_close(self._open(bundle))

    def chat(self, request: dict[str, Any]) -> None:
        self._call("chat", self._language, json.dumps(request).encode(), None, None, None)

    def embed(self, texts: list[str]) -> None:
        given = (ctypes.c_char_p * len(texts))(*map(str.encode, texts))
        vectors = (ctypes.c_float * (len(texts) * self._size))()
        self._call("embed", self._embedding, given, len(texts), None, vectors)


class InKotlin:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process

    def _ask(self, *fields: str) -> None:
        print(*fields, sep="\t", file=self._process.stdin, flush=True)
        assert self._process.stdout is not None and self._process.stdout.readline()

    def load(self, bundle: str) -> None:
        self._ask("load", bundle)

    def chat(self, request: dict[str, Any]) -> None:
        self._ask("chat", json.dumps(request))

    def embed(self, texts: list[str]) -> None:
        self._ask("embed", *texts)


class Served:
    def __init__(self, language_port: int, embedding_port: int) -> None:
        self._ports = {"chat/completions": language_port, "embeddings": embedding_port}

    def _post(self, route: str, body: dict[str, Any]) -> None:
        connection = HTTPConnection("127.0.0.1", self._ports[route])
        headers = {"content-type": "application/json"}
        connection.request("POST", f"/v1/{route}", json.dumps({"model": "", **body}), headers)
        response = connection.getresponse()
        assert response.read() and response.status == 200
        connection.close()

    def load(self, bundle: str) -> None:
        raise NotImplementedError

    def chat(self, request: dict[str, Any]) -> None:
        self._post("chat/completions", request)

    def embed(self, texts: list[str]) -> None:
        self._post("embeddings", {"input": texts, "encoding_format": "base64"})


def _request(text: str, tokens: int, number: int, **more: Any) -> dict[str, Any]:
    """The number keeps each round's prompt out of the cache."""
    messages = [{"role": "system", "content": str(number)}, {"role": "user", "content": text}]
    return {"messages": messages, "max_tokens": tokens, "temperature": 0, **more}


def _works(language: Path) -> dict[str, Callable[[Interface, int], object]]:
    schema = {"type": "json_schema", "json_schema": {"name": "towns", "schema": _SCHEMA}}
    reply = partial(_request, "Tell me a story.", ignore_eos=True)
    return {
        "Load": lambda way, _: way.load(str(language)),
        "A short question, 1 token": lambda way, n: way.chat(reply(1, n)),
        "A long question, 1 token": lambda way, n: way.chat(
            _request(" ".join(QUESTIONS * 7), 1, n)
        ),
        "A reply of 200 tokens": lambda way, n: way.chat(reply(200, n)),
        "150 tokens under a schema": lambda way, n: way.chat(
            _request("List some towns.", 150, n, response_format=schema)
        ),
        "Embedding 1 short text": lambda way, _: way.embed(QUESTIONS[:1]),
        "Embedding 300 short texts": lambda way, _: way.embed(QUESTIONS * 15),
        "Embedding 20 long texts": lambda way, _: way.embed([" ".join(QUESTIONS)] * 20),
    }


def _print_row(
    title: str, work: Callable[[Interface, int], object], ways: dict[str, Interface], rounds: int
) -> None:
    numbers = {id(way): count() for way in ways.values()}

    def seconds(way: Interface) -> float:
        time.sleep(0.05)  # Until the last one's threads have stopped spinning.
        start_s = time.perf_counter()
        work(way, next(numbers[id(way)]))
        return time.perf_counter() - start_s

    able = {name: way for name, way in ways.items() if (title, name) != ("Load", "serve")}
    times = interleaved(able, seconds, rounds)
    pythons = times.pop("Python")
    cells = [ratio(pythons, times[name]) if name in times else "" for name in list(ways)[1:]]
    click.echo(f"| {title} | {1e3 * median(pythons):,.1f} | {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.option("--work", default=WORK, type=click.Path(path_type=Path))
@click.option("--rounds", default=15)
def main(work: Path, rounds: int) -> None:
    bundles = [bundle_at(work, name, "cpu", "w8") for name in ("smollm2-360m", "minilm-l6")]
    library = build_library("host", work, text=True)
    build_jars()
    with ExitStack() as held:
        command = [*JAVA, "work", *map(str, bundles)]
        jvm = held.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True))
        ways: dict[str, Interface] = {
            "Python": InPython(*bundles),
            "C": InC(library, *bundles),
            "Kotlin": InKotlin(jvm),
            "serve": Served(*(held.enter_context(server(path, _THREADS)) for path in bundles)),
        }
        click.echo(f"{cpu_name()}\n\n| Work | Python, ms | C | Kotlin | `serve` |\n{'|---' * 5}|")
        for title, each in _works(bundles[0]).items():
            _print_row(title, each, ways, rounds)


if __name__ == "__main__":
    main()
