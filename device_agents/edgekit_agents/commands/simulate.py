from dataclasses import asdict
from pathlib import Path

import click

from edgekit.cli.command import Command, print_json
from edgekit.errors import InputError

_MAX_CHUNKS = 512


@click.command(cls=Command)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option(
    "--times",
    required=True,
    type=click.Path(path_type=Path),
    help="A trace from `bench --trace`, or a JSON file of times.",
)
@click.option("--prompt-tokens", default=1024, type=click.IntRange(2), show_default=True)
@click.option("--chunk", type=click.IntRange(1), help="Chunk size.  [default: the bundle's]")
@click.option(
    "--npu-ratio",
    type=click.FloatRange(0.001, 1000),
    help="Scale the NPU's times so that its work is this many times the CPU's.",
)
def simulate(
    bundle: Path,
    times: Path,
    prompt_tokens: int,
    chunk: int | None,
    npu_ratio: float | None,
    as_json: bool,
) -> None:
    """Estimate the time and idle shares of a split prefill."""
    from edgekit.bundle.folder import open_bundle
    from edgekit.cli.terminal import print_table
    from edgekit.files.text import read_json_object
    from edgekit.llm.lanes.schedule import CPU, NPU, Plan
    from edgekit_agents.measuring import simulation

    model = open_bundle(bundle).decoder
    plan = Plan(model.plans.get("prefill", []), model.parts)
    if set(plan.lanes) != {CPU, NPU}:
        raise InputError(f"{bundle} has no split prefill. Convert it with --target npu or qnn.")
    chunk = chunk or model.text.chunk
    if prompt_tokens > _MAX_CHUNKS * chunk:
        raise InputError(f"That is more than {_MAX_CHUNKS} chunks. Raise --chunk.")
    steps = simulation.read_times(read_json_object(times), str(times), plan, model.text.chunk)
    seconds = simulation.task_seconds(plan, steps, prompt_tokens, chunk, npu_ratio)
    orders = {
        "out_of_order": simulation.estimate(plan, seconds, in_order=False),
        "in_order": simulation.estimate(plan, seconds, in_order=True),
    }
    share = simulation.npu_mac_share(plan, prompt_tokens, chunk)
    if as_json:
        asked = {"estimate": True, "prompt_tokens": prompt_tokens, "chunk": chunk}
        print_json({**asked, "npu_mac_share": share, **{k: asdict(v) for k, v in orders.items()}})
        return
    click.echo(f"An estimate for {prompt_tokens:,} tokens in chunks of {chunk}, not a measurement.")
    click.echo(f"{share:.1%} of the multiply-accumulates are in NPU subgraphs.\n")
    print_table(
        (
            (
                name.replace("_", " "),
                f"{result.prefill_ms:,.0f} ms",
                *(f"{result.idle_share[lane]:.1%}" for lane in (NPU, CPU)),
            )
            for name, result in orders.items()
        ),
        header=("Schedule", "Prefill", "NPU idle", "CPU idle"),
    )
