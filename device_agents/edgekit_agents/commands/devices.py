import click

from edgekit.cli.command import Command, print_json
from edgekit.cli.terminal import print_table


@click.command(cls=Command)
@click.argument("urls", nargs=-1)
def devices(urls: tuple[str, ...], as_json: bool) -> None:
    """List this machine and attached phones, or the devices at URLS."""
    from edgekit_agents.measuring.discovery import attached, describe_all

    found = describe_all(urls or attached())
    if as_json:
        print_json({"devices": [device.model_dump(mode="json") for device in found]})
        return
    rows = []
    for device in found:
        if (facts := device.facts) is None:
            rows.append((device.url, device.status, "", "", "", device.message))
            continue
        memory = f"{facts.memory_bytes / 2**30:.1f} GiB" if facts.memory_bytes else "unknown"
        what = ", ".join(filter(None, (facts.model, facts.system)))
        sensors = ", ".join(facts.sensors) or "none"
        rows.append((device.url, device.status, what, facts.soc or "unknown", memory, sensors))
    print_table(rows, header=("Device", "Status", "System", "SoC", "Memory", "Sensors"))
