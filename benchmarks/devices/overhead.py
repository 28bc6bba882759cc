"""edgekit's time over that of the vendor's runtime, called directly on the same file.

    python -m benchmarks.devices.overhead

A classifier is timed through ``model.run``, and a language model through ``model.generate``.
"""

import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np

import edgekit
from benchmarks.harness.bundles import WORK, bundle_at
from benchmarks.harness.timing import interleaved, settle
from benchmarks.peers.llama_cpp import LlamaCppDecoder, PeerSettings
from edgekit.common.arrays import Array
from edgekit.common.plugins import need
from edgekit.engines.litert import library
from edgekit.engines.litert import lm as litert_lm

Call = Callable[[], object]

_THREADS, _INFERENCES, _NEW_TOKENS, _PROMPT = 2, 21, 8, 100


def _litert(folder: Path, pixels: Array) -> Call:
    interpreter = library().Interpreter(str(folder / "model.tflite"), num_threads=_THREADS)
    interpreter.allocate_tensors()
    given = interpreter.get_input_details()[0]["index"]
    made = interpreter.get_output_details()[0]["index"]

    def infer() -> object:
        interpreter.set_tensor(given, pixels)
        interpreter.invoke()
        return interpreter.get_tensor(made)

    return infer


def _pte(folder: Path) -> tuple[Any, Any]:
    import torch
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(folder / "model.pte")
    return torch, (program, program.load_method("forward"))


def _executorch(folder: Path, pixels: Array) -> Call:
    torch, loaded = _pte(folder)
    inputs = [torch.from_numpy(pixels)]
    return lambda: loaded[1].execute(inputs)


def _greedy(step: Callable[[int, int], Any]) -> None:
    token = _PROMPT
    for slot in range(_NEW_TOKENS):
        token = int(step(token, slot).argmax())


def _executorch_text(folder: Path) -> Call:
    torch, loaded = _pte(folder)

    def step(token: int, slot: int) -> Any:
        return loaded[1].execute([torch.tensor([[token]]), torch.tensor([slot])])[0]

    return lambda: _greedy(step)


def _litert_text(folder: Path) -> Call:
    """LiteRT-LM's prefill gives no token, so this is as many steps of decode."""
    options = {"prefill_tokens": 1, "decode_tokens": _NEW_TOKENS, "cache_dir": ":nocache"}
    runner = litert_lm.library()
    cpu = runner.Backend.CPU(thread_count=_THREADS)
    benchmark = runner.Benchmark(str(folder / "model.litertlm"), backend=cpu, **options)
    run: Call = benchmark.__enter__().run
    return run


def _gguf_text(folder: Path) -> Call:
    decoder = LlamaCppDecoder(folder / "model.gguf", _THREADS, PeerSettings())

    logits = np.empty((1, decoder.vocab_size), np.float32)

    def step(token: int, slot: int) -> Any:
        decoder.compute(np.array([token]), slot, logits, bool)
        return logits

    return lambda: _greedy(step)


def _mlx_text(folder: Path) -> Call:
    import mlx.core as mx
    from mlx_lm import utils
    from mlx_lm.models.cache import make_prompt_cache

    model = utils.load_model(folder)[0]

    def generate() -> None:
        cache = make_prompt_cache(model)
        _greedy(lambda token, slot: model(mx.array([[token]]), cache))

    return generate


def _print_ratio(name: str, ours: Call, theirs: Call, calls: int, rounds: int) -> None:
    """Of several calls, the median leaves out those beside the other side's spinning threads."""

    def seconds(call: Call) -> float:
        if calls == 1:
            settle()
        return median(timeit.repeat(call, "gc.enable()", repeat=calls, number=1))

    times = interleaved({"ours": ours, "theirs": theirs}, seconds, rounds)
    ratios = np.divide(times["ours"], times["theirs"])
    low, high = need("scipy.stats", "plots").quantile_test(ratios).confidence_interval()
    click.echo(f"| {name} | {np.median(ratios):.3f}\u00d7 | {low:.3f} to {high:.3f} |")


def _classifier(
    work: Path, target: str, direct: Callable[[Path, Array], Call], rounds: int
) -> None:
    folder = bundle_at(work, "mobilenetv3-small", target, "f32", random_weights=True)
    model, pixels = edgekit.load(folder, threads=_THREADS), np.ones((1, 3, 224, 224), np.float32)
    name = f"MobileNetV3-Small, `{target}`"
    _print_ratio(name, lambda: model.run(pixels), direct(folder, pixels), _INFERENCES, rounds)


def _decoder(work: Path, target: str, direct: Callable[[Path], Call], rounds: int) -> None:
    folder = bundle_at(work, "smollm2-135m", target, "w4")
    model = edgekit.load(folder, threads=_THREADS)

    def ours() -> object:
        return model.generate([_PROMPT], max_tokens=_NEW_TOKENS, ignore_eos=True)

    _print_ratio(f"SmolLM2-135M, `{target}`", ours, direct(folder), 1, rounds)


@click.command(help=__doc__)
@click.option("--work", default=WORK, type=click.Path(path_type=Path))
@click.option("--rounds", default=150, type=click.IntRange(10))
def main(work: Path, rounds: int) -> None:
    warnings.filterwarnings("ignore", ".*has random weights")
    click.echo("| Bundle | edgekit's time over the runtime's | 95% interval |\n|---|---|---|")
    _classifier(work, "litert", _litert, 4 * rounds)
    _classifier(work, "executorch", _executorch, 4 * rounds)
    _decoder(work, "litert", _litert_text, rounds)
    _decoder(work, "executorch", _executorch_text, rounds)
    _decoder(work, "gguf", _gguf_text, rounds)
    _decoder(work, "mlx", _mlx_text, 10)


if __name__ == "__main__":
    main()
