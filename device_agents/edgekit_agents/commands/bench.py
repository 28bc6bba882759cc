from pathlib import Path
from typing import Any

import click

from edgekit.cli.command import Command, fallback_option, print_json, threads_option
from edgekit.cli.loading import speedup_options


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option(
    "--device", default="local", help="local, ssh://USER@HOST, adb://SERIAL or ios://UDID."
)
@click.option("--energy", is_flag=True, help="Measure energy too. It adds two minutes or more.")
@click.option("--prompt-tokens", default=512, help="Length of the prompt.")
@click.option("--new-tokens", default=128, help="Tokens to generate after it.")
@click.option("--inferences", default=40, help="In each run of a vision or tensor model.")
@click.option("--repeats", default=5, help="Timed runs.")
@click.option("--warmup", default=1, help="Runs before those, which are not counted.")
@click.option("--trace", type=click.Path(dir_okay=False), help="Write a timeline for Perfetto.")
@click.option("--in-order", is_flag=True, help="Run a split prefill without the scheduler.")
@speedup_options
@threads_option
@fallback_option
def bench(bundle: Path, as_json: bool, **options: Any) -> None:
    """Measure load time, speed and memory."""
    from edgekit.cli.terminal import megabytes, print_table, progress_bars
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
        speeds = [
            ("Latency", figure("latency_ms", "ms")),
            ("Percentiles", ", ".join(f"{name} {ms:,.2f} ms" for name, ms in percentiles.items())),
        ]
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
    peak, hottest, joules = result.peak_rss_bytes, result.max_temp_c, []
    if energy := result.energy:
        joules.append(
            ("Energy", f"{result.energy_j:.3g} J a run, of {energy.covers} ({energy.source})")
        )
        for name, phase in energy.phases.items():
            each = f", {phase.gross_j:.3g} J each, {phase.above_idle_j:.3g} J above idle"
            joules.append((f"  {name}", f"{phase.mean_power_w:.2f} W" + each * (name != "idle")))
    print_table(
        [
            (
                "Device",
                f"{result.device}: {result.cpu}, {result.threads} thread"
                + "s" * (result.threads != 1),
            ),
            ("Workload", f"{workload}; median and range of {len(result.samples)}"),
            ("Load", f"{result.load_ms or 0:,.0f} ms"),
            *speeds,
            ("Peak memory", megabytes(peak) if peak else figure("peak_rss_bytes", "")),
            ("Hottest", f"{hottest:.1f} C" if hottest else figure("max_temp_c", "")),
            *(joules or [("Energy", figure("energy_j", ""))]),
            *(("Note", flag) for flag in result.flags),
        ]
    )
