"""LiteRT-LM, ExecuTorch and ONNX Runtime GenAI: each one's own export, ours for it, and `cpu`.

Each file is timed in the vendor's own runner, with a prompt of 512 tokens and then 128 new ones.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import click

import edgekit
from benchmarks.harness.scoring import Scored, quality_of
from benchmarks.harness.timing import interleaved, ratio, settle
from benchmarks.peers.vendor_exports import CONTEXT, EXPORTERS, exported
from edgekit.bundle.folder import open_bundle
from edgekit.engines import executorch
from edgekit.engines.litert import lm as litert_lm
from edgekit.engines.onnxruntime import decoders as onnx_decoders
from edgekit.llm.loading import open_decoder, open_stock_decoder
from edgekit.loose.files import read_loose
from edgekit.loose.opening import open_loose_decoder
from edgekit.runner.text_trials import time_reply

PROMPT_TOKENS, NEW_TOKENS = 512, 128
#: The vendor's export for ExecuTorch takes a token less than it declares, and so fails on any
#: longer prompt. Both files get theirs in four pieces of this size.
_PIECE = 127

#: Our options for each of the vendors' files. The shares keep ours no larger than theirs.
_OURS: dict[tuple[str, int], dict[str, Any]] = {
    ("litert", 8): {"quant": "w8a8"},
    ("litert", 4): {"quant": "w4", "max_wide_share": 0},
    ("executorch", 8): {"quant": "w8a8"},
    ("executorch", 4): {"quant": "w4", "max_wide_share": 0.22},
    ("onnx", 8): {"quant": "w8"},
    ("onnx", 4): {"quant": "w4", "max_wide_share": 0.14},
}

#: Runs the workload once, and returns the tokens per second of prefill and of decode.
Timer = Callable[[], tuple[float, float]]


def _litert_lm(path: Path, threads: int, held: ExitStack) -> Timer:
    sizes = {"prefill_tokens": PROMPT_TOKENS, "decode_tokens": NEW_TOKENS}
    options = held.enter_context(litert_lm.on_the_cpu(threads))
    benchmark = held.enter_context(litert_lm.library().Benchmark(str(path), **sizes, **options))

    def timer() -> tuple[float, float]:
        rates = benchmark.run()
        return rates.last_prefill_tokens_per_second, rates.last_decode_tokens_per_second

    return timer


def _text_llm_runner(path: Path, threads: int, held: ExitStack) -> Timer:
    executorch.Method(path, threads)  # This sets the threads of the process.
    llm = import_module("executorch.extension.llm.runner")
    runner = llm.TextLLMRunner(str(path), str(path.with_name("tokenizer.json")))
    config = llm.GenerationConfig(echo=False, max_new_tokens=NEW_TOKENS + 1, temperature=0)

    def timer() -> tuple[float, float]:
        """Times a prompt that a model repeats, as the runner cannot ignore a stop token."""
        stamps: list[float] = []
        runner.reset()
        start = time.perf_counter()
        for _ in range(3):
            runner.prefill(" the" * _PIECE, config)
        runner.generate(" the" * _PIECE, config, lambda _: stamps.append(time.perf_counter()))
        return 4 * _PIECE / (stamps[0] - start), (len(stamps) - 1) / (stamps[-1] - stamps[0])

    return timer


def _genai(path: Path, threads: int, held: ExitStack) -> Timer:
    genai, model = onnx_decoders.library(), onnx_decoders.open_genai_model(path.parent, threads)
    options = genai.GeneratorParams(model)
    options.set_search_options(max_length=CONTEXT, min_length=CONTEXT, do_sample=False)

    def timer() -> tuple[float, float]:
        generator, stamps = genai.Generator(model, options), [time.perf_counter()]
        generator.append_tokens(list(range(100, 100 + PROMPT_TOKENS)))
        for _ in range(NEW_TOKENS + 1):
            generator.generate_next_token()
            stamps.append(time.perf_counter())
        return PROMPT_TOKENS / (stamps[1] - stamps[0]), NEW_TOKENS / (stamps[-1] - stamps[1])

    return timer


def _own_engine(bundle: Path, threads: int) -> Timer:
    session = open_decoder(open_bundle(bundle).decoder, threads=threads, context=CONTEXT)

    def timer() -> tuple[float, float]:
        session.reset()
        prompt = list(range(100, 100 + PROMPT_TOKENS))
        trial, _ = time_reply(session, prompt, NEW_TOKENS + 1)
        prefill_s, decode_s = trial.first_token_s - trial.start_s, trial.end_s - trial.first_token_s
        return PROMPT_TOKENS / prefill_s, NEW_TOKENS / decode_s

    return timer


_TIMERS = {"litert": _litert_lm, "executorch": _text_llm_runner, "onnx": _genai}


def our_file(hub_id: str, target: str, bits: int, work: Path) -> Path:
    if not (folder := work / f"{target}-{bits}").exists():
        with suppress(edgekit.VerificationError):  # So few wide layers miss the default bar.
            options = {"target": target, "context": CONTEXT, "keep": True, **_OURS[target, bits]}
            edgekit.convert(hub_id, output=folder, **options)
    return folder / EXPORTERS[target][1]


def _size_and_kl(path: Path, windows: Scored, threads: int) -> str:
    file = read_loose(path)
    decoder = open_stock_decoder(open_loose_decoder(file, threads, CONTEXT))
    return f"{file.size_bytes / 1e6:.1f}, {quality_of(decoder, windows).kl:.4f}"


def print_runners(
    hub_id: str, work: Path, targets: list[str], windows: Scored | None, threads: int, rounds: int
) -> None:
    """Without ``windows``, it leaves out size and quality."""

    def settled(timer: Timer) -> tuple[float, float]:
        settle()
        return timer()

    click.echo(
        "| Runner | Bits | Theirs: MB, KL | Ours: MB, KL | Their tokens/s "
        "| Ours over theirs | `cpu` over theirs |"
    )
    click.echo(f"|{'---|' * 7}")
    for target, bits in (key for key in _OURS if key[0] in targets):
        files = {
            "theirs": exported(hub_id, target, bits, work),
            "ours": our_file(hub_id, target, bits, work),
        }
        cells = [_size_and_kl(path, windows, threads) if windows else "" for path in files.values()]
        with ExitStack() as held:
            timers = {name: _TIMERS[target](path, threads, held) for name, path in files.items()}
            timers["cpu"] = _own_engine(work / f"w{bits}", threads)
            runs = interleaved(timers, settled, rounds)
        rates = {name: list(map(list, zip(*each, strict=True))) for name, each in runs.items()}
        cells.append(" / ".join(f"{median(phase):.0f}" for phase in rates["theirs"]))
        cells += [" / ".join(map(ratio, rates[name], rates["theirs"])) for name in ("ours", "cpu")]
        click.echo(f"| `{target}` | {bits} | {' | '.join(cells)} |")
