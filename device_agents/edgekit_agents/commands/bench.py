from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgekit.cli.command import (
    Command,
    bundle_argument,
    cores_option,
    device_option,
    fallback_option,
    in_command_words,
    print_json,
    threads_option,
)
from edgekit.cli.loading import performance_option, speedup_options
from edgekit.cli.terminal import megabytes, print_table, progress_bars
from edgekit.common.units import counted

if TYPE_CHECKING:
    from edgekit_agents.measuring.results import BenchResult


@click.command(cls=Command, context_settings={"show_default": True})
@bundle_argument
@device_option
@click.option("--energy", is_flag=True, help="Measure energy too. It adds two minutes or more.")
@click.option("--prompt-tokens", default=512, help="How many tokens the prompt has.")
@click.option("--new-tokens", default=128, help="How many tokens to generate after it.")
@click.option("--inferences", default=40, help="Calls of a vision or tensor model in each run.")
@click.option("--repeats", default=5, help="How many runs are timed.")
@click.option("--warmup", default=1, help="How many untimed runs come first.")
@click.option("--trace", type=click.Path(dir_okay=False), help="Write a timeline for Perfetto.")
@click.option("--in-order", is_flag=True, help="Run NPU prefill in order, without overlap.")
@speedup_options
@performance_option
@cores_option
@threads_option
@fallback_option
def bench(bundle: Path, as_json: bool, **options: Any) -> None:
    """Measure load time, speed and memory."""
    from edgekit_agents.measuring.bench import bench as measure

    with progress_bars():
        result = measure(bundle, **options)
    if as_json:
        print_json(result.model_dump(mode="json"))
        return

    def figure(name: str, unit: str) -> str:
        if name in result.unmeasured:
            return f"not measured: {result.unmeasured[name]}"
        spread = result.spread[name]
        return f"{getattr(result, name):,.1f} {unit} ({spread.min:,.1f} to {spread.max:,.1f})"

    if percentiles := result.latency_percentiles_ms:
        workload = f"{result.samples[0].inferences} inferences, without preprocessing"
        each = ", ".join(f"{name} {ms:,.2f} ms" for name, ms in percentiles.items())
        speeds = [("Latency", figure("latency_ms", "ms")), ("Percentiles", each)]
    else:
        workload = f"{result.prompt_tokens} prompt tokens, then {result.new_tokens} new ones"
        speeds = [
            ("First token", figure("time_to_first_token_ms", "ms")),
            ("Prefill", figure("prefill_tokens_per_s", "tokens/s")),
            *(
                (f"Lane {name}", f"idle {lane.idle_share:.1%} of prefill; ran on the {lane.ran_on}")
                for name, lane in result.lanes.items()
            ),
            ("Decode", figure("decode_tokens_per_s", "tokens/s")),
            ("Whole reply", figure("latency_ms", "ms")),
            *([("Each tile", figure("tile_ms", "ms"))] if result.tile_ms else []),
        ]
    peak, hottest = result.peak_rss_bytes, result.max_temp_c
    print_table(
        [
            ("Device", f"{result.device}: {result.cpu}, {counted(result.threads, 'thread')}"),
            *([("Kernels", result.kernels)] if result.kernels else []),
            *([("NPU mode", mode)] if (mode := result.settings.get("performance_mode")) else []),
            ("Workload", f"{workload}; median and range of {counted(len(result.samples), 'run')}"),
            ("Load", f"{result.load_ms or 0:,.0f} ms"),
            *speeds,
            ("Peak memory", megabytes(peak) if peak else figure("peak_rss_bytes", "")),
            ("Hottest", f"{hottest:.1f} C" if hottest else figure("max_temp_c", "")),
            *_energy_rows(result),
            *(("Note", flag) for flag in result.flags),
        ]
    )


def _energy_rows(result: "BenchResult") -> Iterator[tuple[str, str]]:
    if (energy := result.energy) is None:
        yield "Energy", f"not measured: {in_command_words(result.unmeasured['energy_j'])}"
        return
    yield "Energy", f"{result.energy_j:.3g} J a run, of {energy.covers} ({energy.source})"
    for name, phase in energy.phases.items():
        each = f", {phase.gross_j:.3g} J each, {phase.above_idle_j:.3g} J above idle"
        yield f"  {name}", f"{phase.mean_power_w:.2f} W{'' if name == 'idle' else each}"
