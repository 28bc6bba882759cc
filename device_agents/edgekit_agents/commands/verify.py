from pathlib import Path

import click

from edgekit.cli.command import (
    Command,
    bundle_argument,
    device_option,
    fallback_option,
    print_json,
    threads_option,
)
from edgekit.cli.terminal import print_table, progress_bars


@click.command(cls=Command)
@bundle_argument
@device_option
@threads_option
@fallback_option
def verify(
    bundle: Path, device: str, threads: int | None, allow_fallback: bool, as_json: bool
) -> None:
    """Check that a device computes the outputs that a bundle recorded from its float model."""
    from edgekit.runner.protocol import Loaded, Started, parse_events
    from edgekit_agents.measuring.bench import run_once
    from edgekit_agents.measuring.measurement import Workload, bundle_subject

    with progress_bars():
        workload = Workload(kind="check", allow_fallback=allow_fallback)
        outcome = run_once(bundle_subject(bundle), device, workload, threads)
    events = list(parse_events(outcome.files["out.0"]))
    [loaded] = (event for event in events if isinstance(event, Loaded))
    versions = next((event.versions for event in events if isinstance(event, Started)), {})
    versions |= loaded.versions
    if as_json:
        shown = {"cpu", "kernels", "reference_kl", "reference_error", "fallback"}
        figures = loaded.model_dump(include=shown)
        print_json({"status": "passed", "device": device, **figures, "versions": versions})
        return
    kl, error = loaded.reference_kl, loaded.reference_error
    distance = f"KL {kl:.3g}" if kl is not None else f"an error of {error or 0:.2%}"
    fallback = f", by falling back to {loaded.fallback}" if loaded.fallback else ""
    kernels = f", {loaded.kernels} kernels" if loaded.kernels else ""
    place = f"{device} ({loaded.cpu}{kernels}){fallback}"
    print_table([("Verification", f"passed on {place}, with {distance}"), *versions.items()])
